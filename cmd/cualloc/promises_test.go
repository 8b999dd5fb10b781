package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/testenv"
	"github.com/cualloc/cualloc/internal/tool/tune"
)

func TestPromisedFlags(t *testing.T) {
	subcommand := regexp.MustCompile(`(?m)^  ([a-z-]+)  `)
	flag := regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S)?`)
	var lines []string
	for _, found := range subcommand.FindAllStringSubmatch(cualloc("", "--help").stdout, -1) {
		command := "cualloc " + found[1]
		lines = append(lines, command)
		for _, f := range flag.FindAllStringSubmatch(cualloc("", found[1], "--help").stdout, -1) {
			value := ""
			if f[3] != "" {
				value = " VALUE"
			}
			lines = append(lines, command+" "+f[2]+value)
			if f[1] != "" {
				lines = append(lines, command+" "+f[1]+value)
			}
		}
	}
	testenv.Promised(t, "flags.txt", lines)
}

// The other programs' flags are read from their source, which saves building them all.
func TestPromisedFlagsOfOtherPrograms(t *testing.T) {
	definition := regexp.MustCompile(`\bflags?\.(Bool|Duration|Float64|Int|Int64|String)(?:Var)?\((?:&[\w.]+, )?"([\w-]+)"`)
	var lines []string
	for _, pattern := range []string{"benchmarks/*/*.go", "examples/*/*.go", "examples/internal/*/*.go"} {
		files, _ := filepath.Glob("../../" + pattern)
		for _, file := range files {
			if strings.HasSuffix(file, "_test.go") {
				continue
			}
			source, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			folder := strings.TrimPrefix(filepath.ToSlash(filepath.Dir(file)), "../../")
			for _, f := range definition.FindAllSubmatch(source, -1) {
				lines = append(lines, fmt.Sprintf("%s -%s %s", folder, f[2], strings.ToUpper(string(f[1]))))
			}
		}
	}
	testenv.Promised(t, "example-flags.txt", lines)
}

// Between them, the runs give a value to each field that may be null or left out.
func TestPromisedJSON(t *testing.T) {
	const pinnedByLittle = "a 1 1073741824 0\nf 1\na 2 2097152 0\ns\na 3 2147483648 0\ns\n"
	failed := filepath.Join(t.TempDir(), "failed.pickle")
	var lines []string
	add := func(output string, encoded []byte) {
		var value any
		if err := json.Unmarshal(encoded, &value); err != nil {
			t.Fatalf("%s: %v in %q", output, err, encoded)
		}
		lines = appendFields(lines, output+" ", value)
	}
	for _, c := range []struct {
		output, stdin string
		args          []string
	}{
		{"explain", pastedMessage, nil},
		{"replay", twoSteps, []string{"--min-capacity", "-"}},
		{"replay", pinnedByLittle, []string{"--conf", pytorchRules, "--capacity", "2560MiB", "--snapshot", failed, "-"}},
		{"replay --time", twoSteps, []string{"--passes", "1", "-"}},
		{"inspect", "", []string{failed}},
		{"inspect", "", []string{madeUpSnapshot}},
		{"inspect", "", []string{failed, madeUpSnapshot}},
		{"inspect", "", []string{madeUpSnapshot, failed}},
		{"tune", pinnedByLittle, []string{"--capacity", "2560MiB", "-"}},
		{"tune", "", []string{oneBatchTooMany}},
		{"selftest", twoSteps, []string{"--device", "sim:64MiB", "--trace", "-"}},
	} {
		got := cualloc(c.stdin, append(append(strings.Fields(c.output), "--json"), c.args...)...)
		add(c.output, []byte(got.stdout))
	}
	// No small trace has a cheaper candidate.
	cheaper, err := json.Marshal(tune.Result{Cheaper: &tune.Outcome{PyTorchMinCapacity: 1, PyTorchMicros: 1}})
	if err != nil {
		t.Fatal(err)
	}
	add("tune", cheaper)
	testenv.Promised(t, "json.txt", lines)
}

// appendFields adds a line with the path and type of everything in value but nulls.
func appendFields(lines []string, path string, value any) []string {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			lines = appendFields(lines, path+"/"+key, field)
		}
	case []any:
		for _, element := range value {
			lines = appendFields(lines, path+"[]", element)
		}
	case float64:
		lines = append(lines, path+" number")
	case string, bool:
		lines = append(lines, fmt.Sprintf("%s %T", path, value))
	}
	return lines
}
