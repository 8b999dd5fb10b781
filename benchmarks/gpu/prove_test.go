//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cualloc/cualloc/internal/tool/conformance"
	selftests "github.com/cualloc/cualloc/internal/tool/selftest"
)

func testMachine(t *testing.T) *machine {
	m, err := newMachine(t.TempDir(), options{out: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.close)
	return m
}

func shell(script string) command { return command{args: []string{"sh", "-c", script}} }

// wantFailures wants one failure that contains each text, and no other.
func wantFailures(t *testing.T, o *outcome, texts ...string) {
	t.Helper()
	if !slices.EqualFunc(o.Failures, texts, strings.Contains) {
		t.Errorf("failures: %q, want %q", o.Failures, texts)
	}
}

func TestARunGoesOnPastAHangAndACrash(t *testing.T) {
	m, r := testMachine(t), &report{card: card{Name: "a|card", Driver: "580"}, Commit: "abc1234"}
	running := func(name string, share int, script string) part {
		return part{name, name, share, func(ctx context.Context, m *machine, o *outcome) {
			if _, err := m.run(ctx, shell(script)); err != nil {
				o.fail("%v", err)
			}
		}}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := runParts(ctx, m, []part{
		running("hangs", 1, "sleep 100 & sleep 100"),
		running("crashes", 100, "echo last words >&2; exit 3"),
		running("misuses", 100, "echo 'mock libcuda: violation: a dead handle' >&2"),
		running("reads", 100, "grep -q 'did not run' '"+m.out+"/results.json'"),
	}, r, m.out)
	if err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(filepath.Join(m.out, "results.json"))
	var written report
	if err := errors.Join(err, json.Unmarshal(data, &written)); err != nil || written.OK || written.Name != "a|card" {
		t.Fatalf("%v: %s", err, data)
	}
	wantFailures(t, written.Parts[0], "out of time")
	wantFailures(t, written.Parts[1], "exit status 3: last words")
	wantFailures(t, written.Parts[2], "a dead handle")
	wantFailures(t, written.Parts[3])
	for _, want := range []string{`a\|card`, "driver 580, at commit abc1234", "| hangs | FAIL |", "| reads | ok |"} {
		if !strings.Contains(r.markdown(), want) {
			t.Errorf("no %q in:\n%s", want, r.markdown())
		}
	}
}

func TestRecordsComeFromJSONLinesAlone(t *testing.T) {
	t.Setenv("CUALLOC_CONF", "debug:True")
	m := testMachine(t)
	got, err := records[card](t.Context(), m, shell(`echo NCCL version; echo "{\"card\":\"a$CUALLOC_CONF\"}"; echo '{"card'; exit 1`))
	if err == nil || len(got) != 1 || got[0].Name != "a" {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := records[card](t.Context(), m, shell("true")); err == nil {
		t.Error("silence passed")
	}
}

func TestEveryCheckOfTheSuiteMustRun(t *testing.T) {
	var r selftests.Report
	for _, c := range conformance.Checks() {
		r.Rows = append(r.Rows, selftests.Row{Name: c.Name, Result: "ok"})
	}
	var good, bad outcome
	judgeSelftest(r, &good)
	wantFailures(t, &good)

	r.Rows[1].Result, r.Rows[2].Result, r.Rows[2].Detail, r.Rows[3].Result = "FAIL", "skip", "out of time", "inconclusive"
	r.Rows = r.Rows[1:]
	judgeSelftest(r, &bad)
	wantFailures(t, &bad, r.Rows[0].Name, "out of time", "1 of the conformance")
	if want := []string{"inconclusive: " + r.Rows[2].Name}; !slices.Equal(bad.Unchecked, want) {
		t.Errorf("unchecked: %q, want %q", bad.Unchecked, want)
	}
}

func TestTrainMustLearnTheSameEachTime(t *testing.T) {
	for _, c := range []struct {
		loss, first string
		ok          bool
	}{{"1.915", "", true}, {"1.915", "1.915", true}, {"1.916", "1.915", false}, {"2.500", "", false}, {"NaN", "", false}} {
		if result, ok := judgeTraining("Held-out loss: "+c.loss+" nats a character; a bigram model has 2.421", &c.first, true); ok != c.ok {
			t.Errorf("%+v: %s", c, result)
		}
	}
}

// The mock gives no losses, so only this test and a GPU reach the comparison.
func TestLossesMustEqualPyTorchs(t *testing.T) {
	all := jobs{}
	for _, name := range append(slices.Clone(models), "graph", "nccl") {
		for _, allocator := range trainers {
			all[[2]string{name, allocator}] = &job{Allocator: allocator, Losses: []string{"9.25", "8.5"}}
		}
	}
	var good, bad outcome
	judgeLosses(all, false, &good)
	wantFailures(t, &good)
	if got, want := good.tables[0].rows[1], []string{"transformer", "9.25 to 8.5", "equal", "equal", "equal"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	all[[2]string{"transformer", "cualloc"}].Losses[1] = "8.500001"
	all[[2]string{"convnet", "cualloc"}].Losses = nil
	all[[2]string{"graph", "PyTorch"}].Error = "out of time"
	delete(all, [2]string{"nccl", "cualloc, pages"})
	judgeLosses(all, false, &bad)
	wantFailures(t, &bad, "step 2 is 8.500001", "0 losses", "graph on PyTorch: out of time", "no result")

	for _, losses := range [][]string{{"1.0", "nan"}, {"1.0", "inf"}, {"0.0", "0.0"}, nil} {
		if compareLosses(losses, losses) == "" {
			t.Errorf("%q passed", losses)
		}
	}
}

func TestTheLargestBatchMustBeFoundWithinTheLimit(t *testing.T) {
	for want, spoil := range map[string]func(*job){
		"":                func(*job) {},
		"no batch":        func(j *job) { j.Batch = 0 },
		"under a limit":   func(j *job) { j.Peak++ },
		"was not refused": func(j *job) { j.Refused = 0 },
		"step 2":          func(j *job) { j.Unlimited = []string{"2", "3"} },
	} {
		all := jobs{}
		for _, allocator := range trainers {
			all[[2]string{"m", allocator}] = &job{Batch: 7, Refused: 8, Limit: 100, Peak: 100, Losses: []string{"2", "1"}, Unlimited: []string{"2", "1"}}
		}
		spoil(all[[2]string{"m", "cualloc"}])
		var o outcome
		if judgeBatches(all, []string{"m"}, false, &o); want == "" {
			wantFailures(t, &o)
		} else {
			wantFailures(t, &o, want)
		}
	}
}

func TestAWorkloadIsCutAndScaled(t *testing.T) {
	whole, err := workload{"results-copied-out", 1, 1000}.read("../serving")
	step, err2 := workload{"results-copied-out", 1 << 40, 3}.read("../serving")
	if err := errors.Join(err, err2); err != nil {
		t.Fatal(err)
	}
	if strings.Count(whole, "\ns\n") != 100 || strings.Count(step, "\ns\n") != 3 {
		t.Error("wrong numbers of steps")
	}
	for line := range strings.Lines(step) {
		if f := strings.Fields(line); f[0] == "a" && f[2] != "1" {
			t.Fatalf("not rounded up to one byte: %s", line)
		}
	}
}
