package settings

import (
	"testing"

	"github.com/cualloc/cualloc/internal/testenv"
)

func TestPromisedSettings(t *testing.T) {
	// Values of every kind. A key must go on accepting those that it once did.
	samples := []string{
		"off", "True", "False", "0", "1", "2", "64", "0.04", "0.5", "512", "1GiB", "[256:1,>:4]",
		"sampled", "all", "native", "cudaMallocAsync",
	}
	noEnvironment := func(string) (string, bool) { return "", false }
	var lines []string
	for _, k := range keys {
		lines = append(lines, k.name+" defaults to "+k.initial)
		if !k.fixed {
			lines = append(lines, k.name+" changes at run time")
		}
		for _, name := range []string{k.name, k.alias} {
			for _, value := range append(samples, k.initial) {
				if _, _, err := Load([]string{name + ":" + value}, noEnvironment); err == nil {
					lines = append(lines, name+" accepts "+value)
				}
			}
		}
	}
	testenv.Promised(t, "settings.txt", lines)
}
