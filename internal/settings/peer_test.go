package settings

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
)

var peer = flag.String("peer", "", "renew "+peerFile+" by running this pytorch-peer program")

// peerFile has a line for each generated string that PyTorch accepted: the
// string, a tab, and the canonical JSON of its "config" object.
const peerFile = "testdata/peer-generated.tsv"

func TestGeneratedStringsMeanWhatTheyDoInPyTorch(t *testing.T) {
	if *peer != "" {
		renewPeerFile(t)
	}
	data, err := os.ReadFile(peerFile)
	if err != nil || len(data) == 0 {
		t.Fatalf("%s is empty or unreadable: %v", peerFile, err)
	}
	for line := range strings.Lines(string(data)) {
		s, want, _ := strings.Cut(strings.TrimRight(line, "\r\n"), "\t")
		c, _, err := Load([]string{s}, nil)
		if err != nil {
			t.Errorf("%q: %v", s, err)
			continue
		}
		if got := toJSON(t, knownToPeer(t, c)); got != want {
			t.Errorf("%q\n got %s\nwant %s", s, got, want)
		}
		if *peer != "" {
			if got := askPeer(t, c.String()); got != want {
				t.Errorf("PyTorch reads %q as %s, want %s", c, got, want)
			}
		}
	}
}

func renewPeerFile(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var out strings.Builder
	for range 120 {
		s := generate(random)
		if config := askPeer(t, s); config != "" {
			fmt.Fprintf(&out, "%s\t%s\n", s, config)
		}
	}
	if err := os.WriteFile(peerFile, []byte(out.String()), 0o644); err != nil {
		t.Fatal(err)
	}
}

// askPeer returns PyTorch's settings for s, or "" if it refuses s.
func askPeer(t *testing.T, s string) string {
	cmd := exec.Command(*peer, os.DevNull)
	cmd.Env = append(os.Environ(), EnvPyTorchCUDA+"="+s)
	out, err := cmd.Output()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	} else if err != nil {
		return ""
	}
	var result struct{ Config map[string]any }
	if err := json.Unmarshal(out, &result); err != nil {
		t.Fatal(err)
	}
	return toJSON(t, result.Config)
}

// generate makes settings with repeated keys, unordered lists, odd separators and stray spaces.
func generate(random *rand.Rand) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var s string
	for i := range 1 + random.IntN(4) {
		if i > 0 {
			s += pick(",", ",", ", ", ":")
		}
		colon := pick(":", ":", " : ", ",")
		switch random.IntN(6) {
		case 0:
			s += pick("max_split_size_mb", "max_non_split_rounding_mb", "pinned_reserve_segment_size_mb") + colon +
				pick("20", "0128", "+64", "99.9", "512.", "256 MB", "300M", "1000000")
		case 1:
			s += pick("garbage_collection_threshold", "per_process_memory_fraction") + colon + pick("0.25", ".9", "8e-1", "+0.50", "0.999")
		case 2:
			s += pick("expandable_segments", "release_lock_on_hipmalloc", "pinned_use_background_threads") + colon + pick("True", "False")
		case 3:
			s += pick("roundup_power2_divisions", "pinned_num_register_threads") + colon + pick("1", "2", "4.0", "016", "128")
		default:
			var entries []string
			for range random.IntN(5) {
				entries = append(entries, pick(">", "1", "2", "64", "256", "512", "32768", "131072")+pick(":", ":", ",")+pick("0", "1", "2", "8"))
			}
			s += "roundup_power2_divisions" + colon + "[" + strings.Join(entries, ",") + "]"
		}
	}
	if random.IntN(3) == 0 {
		at := random.IntN(len(s))
		s = s[:at] + " " + s[at:]
	}
	return s
}

// knownToPeer is PeerJSON without the keys that PyTorch gained after the peer's version, which
// no string of the peer's may change.
func knownToPeer(t *testing.T, c *Config) map[string]any {
	object := c.PeerJSON()
	for _, name := range []string{
		keyLargeSegment, "pinned_max_round_threshold_mb", "pinned_max_cached_size_mb", "pinned_free_catch_all", "throw_on_cudamalloc_oom",
	} {
		if !keys.find(name).isDefault(&c.Values) {
			t.Errorf("%q changes %s", c, name)
		}
		delete(object, name)
	}
	return object
}
