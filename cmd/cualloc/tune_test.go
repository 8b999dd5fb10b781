package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/tool/tune"
)

const oneBatchTooMany = "../../benchmarks/cases/one-batch-too-many.trace"

func TestTheBestSettingCompletesOnItsCard(t *testing.T) {
	for _, file := range []string{oneBatchTooMany, "../../benchmarks/cases/small-pins-huge.trace"} {
		got := cualloc("", "tune", "--json", file)
		var result struct {
			Best struct {
				Conf        string `json:"conf"`
				MinCapacity int64  `json:"min_capacity"`
			} `json:"best"`
		}
		if err := json.Unmarshal([]byte(got.stdout), &result); err != nil || got.status != exitDone || got.stderr != "" {
			t.Fatalf("got %+v: %v", got, err)
		}
		at := func(capacity int64, conf string) outcome {
			return cualloc("", "replay", "--json", "--conf", conf, "--capacity", strconv.FormatInt(capacity, 10), file)
		}
		at(result.Best.MinCapacity, result.Best.Conf).expect(t, exitDone, map[string]string{"oom_event": "null"})
		at(result.Best.MinCapacity-2<<20, result.Best.Conf).expect(t, exitFailed, nil)
		at(result.Best.MinCapacity, pytorchRules).expect(t, exitFailed, nil)
	}
}

// On its smallest card max_split_size_mb releases the cache at every turn, which does
// not show with memory to spare.
func TestTuneWarnsOfADearBest(t *testing.T) {
	churn := "a 9 33554432 0\n" + strings.Repeat("a 1 1073741824 0\nf 1\na 1 536870912 0\nf 1\n", 400)
	var r tune.Result
	if err := json.Unmarshal([]byte(cualloc(churn, "tune", "--json", "-").stdout), &r); err != nil {
		t.Fatal(err)
	}
	i := slices.IndexFunc(r.Ranked, func(o *tune.Outcome) bool { return o.Conf == pytorchRules+",max_split_size_mb:64" })
	dear, quick := r.Ranked[i], r.Best
	if dear.DriverMicros < 100*dear.RoomyMicros || quick.Conf != "" {
		t.Fatalf("got %+v, and as the best %+v", dear, quick)
	}
	dear.MinCapacity -= 2 << 20
	r.Best, r.Cheaper, r.DefaultsSuffice = dear, quick, false
	if got := string(describeTuning(&r, 1)); !strings.Contains(got, "needs only 2.00 MiB more, and the best takes") {
		t.Errorf("got %s", got)
	}
}

func TestTuneSays(t *testing.T) {
	const pinned = "a 1 1073741824 0\nf 1\na 2 2097152 0\na 3 2147483648 0\n"
	const fillThenFree = "a 1 1073741824 0\nf 1\na 1 1069547520 0\na 2 4194304 0\nf 1\na 3 2147483648 0\n"
	growing := "a 9 536870912 0\n" // pages tie with the defaults on the card, and wait less
	for batch := 1; batch <= 8; batch++ {
		growing += fmt.Sprintf("a 1 %[1]d 0\na 2 %[1]d 0\na 3 %[1]d 0\na 4 %[1]d 0\nf 1\nf 2\nf 3\nf 4\n", batch*32<<20)
	}
	for _, c := range []struct {
		stdin, flags string
		status       int
		want         []string
	}{
		{pinned, "", exitDone, []string{"without cualloc:\n", "\n  export PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:", "No setting is needed", "modelled"}},
		{fillThenFree, "", exitDone, []string{"The defaults need 3.00 GiB", "export CUALLOC_CONF=expandable_segments:"}},
		{pinned, "--capacity 4GiB", exitDone, []string{"Fits", "No setting is needed: the defaults already fit 4.00 GiB"}},
		{pinned, "--capacity 2GiB", exitFailed, []string{"No setting will fit 2.00 GiB: live buffers alone need 2.00 MiB more"}},
		{pinned, "--capacity 2GiB", exitFailed, []string{"overflow to the host", "host_overflow:"}},
		{pinned, "--capacity 2GiB --json", exitFailed, []string{`"fits":false`}},
		{"a 1 100 0", "--capacity 1MiB", exitFailed, []string{"No setting will fit 1.00 MiB: live buffers would"}},
		{"a 1 100 0", "", exitDone, []string{"No setting is needed: the defaults are the best", "The defaults need 2.00 MiB (--capacity 2MiB)", "export PYTORCH_CUDA_ALLOC_CONF=   # the defaults"}},
		{growing, "", exitDone, []string{"No setting is needed: none fits a smaller card than the defaults do"}},
		{"a 1 100000000000000000 0", "", exitFailed, []string{"No setting will fit, even in 64.00 TiB"}},
		{"s", "", exitBadInput, []string{"no allocations"}},
		{pinned, "--capacity 0", exitBadInput, []string{"must be above 0"}},
	} {
		got := cualloc(c.stdin, strings.Fields("tune - "+c.flags)...)
		if strings.Contains(got.stdout, "No setting is needed") && strings.Contains(got.stdout, "export CUALLOC_CONF") {
			t.Errorf("%q: no setting is needed, yet one is offered:\n%s", c.flags, got.stdout)
		}
		for _, want := range c.want {
			if got.status != c.status || !strings.Contains(got.stdout+got.stderr, want) {
				t.Errorf("%q: want status %d and %q, got %+v", c.flags, c.status, want, got)
			}
		}
	}
}
