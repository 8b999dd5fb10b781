package workload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/cualloc/cualloc/internal/format/input"
	"github.com/cualloc/cualloc/internal/format/memviz"
)

// format is a kind of file that we read.
type format uint8

const (
	traceFormat format = iota
	pickleFormat
	pageFormat
)

// headBytes is how much of a file tells its kind.
const headBytes = 32 << 10

// How to get a file that we read.
const (
	recordSnapshot = "call torch.cuda.memory._record_memory_history() before the work and torch.cuda.memory._dump_snapshot() after it"
	recordTrace    = "run a program that uses cualloc with CUALLOC_CONF=trace_file:run.trace"
	recordEither   = "For a file that cualloc reads, " + recordTrace + "; or in PyTorch " + recordSnapshot
	fromPyTorch    = "For a snapshot, " + recordSnapshot
	writeTrace     = `Write each allocation as a line "a ID BYTES STREAM" and each free as "f ID", with the pointer as ID, and it is a trace`
)

// foreign lists what people take for a snapshot or a trace. The first match names the file.
var foreign = []struct{ pattern, message string }{
	{`^version https://git-lfs`, "a Git LFS pointer, not the file itself: run 'git lfs pull'"},
	{`(?im)^(\W{0,5}\b(Thread|Time|Action|Pointer|Size|Stream)\b){4}`, "an RMM log, which cualloc does not read. " + writeTrace},

	{`^[{\[](?s).*("traceEvents"|"deviceProperties"|"ph"\s*:)`, "a profiler's trace in Chrome's format, which cualloc does not read. " + fromPyTorch},
	{`^\[\s*\[\s*(-?\d|\]\s*,\s*\[)`, "a memory timeline of PyTorch's profiler, which has no addresses. " + fromPyTorch},
	{`^\{(?s).*"(active|allocated_bytes)\.all\.`, "the counters of torch.cuda.memory_stats, which have no blocks. " + fromPyTorch},
	{`^\{(?s).*"memoryProfilePerAllocator"`, "a memory profile of TensorFlow, which cualloc does not read. " + recordEither},
	{`^\{\s*"cells"`, "a notebook, not a snapshot. " + fromPyTorch},
	{`^[{\[](?s).*"(segments|device_traces|total_size)"`, "JSON, not a snapshot: save it with torch.cuda.memory._dump_snapshot or pickle.dump"},
	{`^(\{|\[\s*[{\[\]"])`, "JSON, not a snapshot. " + recordEither},

	{`^<(?s).*GPU Memory Timeline`, "a picture of a memory timeline of PyTorch's profiler. " + fromPyTorch},
	{`^<(\?xml|svg|!DOCTYPE svg)`, "a picture or XML, such as a flame graph: give the snapshot that it was drawn from"},
	{`^<(?s).*<title>[^<]*cualloc report`, "a page that 'cualloc report' wrote: give the file that it was made from"},

	{`^NVIDIA Tegra Profiler`, "a report of Nsight Systems, which cualloc does not read. " + recordEither},
	{`^NVR\x00`, "a report of Nsight Compute, which cualloc does not read. " + recordEither},
	{`^SQLite format 3`, "an SQLite database, such as Nsight Systems or nvprof exports, which cualloc does not read. " + recordEither},
	{`^(?s).{8}\{\s*"(__metadata__|[^"]*"\s*:\s*\{\s*"dtype)`, "weights in safetensors, not a record of memory. " + recordEither},
	{`^# (HELP|TYPE) \w+ `, "Prometheus metrics, which have no blocks. " + recordEither},

	{`PyTorch CUDA memory summary`, "the table of torch.cuda.memory_summary, which has no blocks. " + fromPyTorch},
	{`Self CPU %`, "a table of PyTorch's profiler, which has no blocks. " + fromPyTorch},
	{`(?i)^([^<](?s).*)?(out of memory|OutOfMemoryError|RESOURCE_EXHAUSTED|OOM when allocating)`, "the text of an out-of-memory error: 'cualloc explain' reads that"},
	{`NVIDIA-SMI|NVSMI LOG|memory\.used \[MiB\]`, "the output of nvidia-smi, which has only totals. " + recordEither},
}

// opensTrace matches text that says it is one, or whose first line, comments aside, starts like an event.
var opensTrace = regexp.MustCompile(`(?i)^#\s*cualloc trace|^(\s*#[^\r\n]*([\r\n]|$))*\s*([A-Za-z](\s|$)|$)`)

// opening is the start of a file, which tells its format.
type opening struct {
	raw  []byte
	text string // as UTF-8, without the space around it
}

func openingOf(f *input.File) opening {
	raw, _ := f.Peek(headBytes)                             // a failed read fails again in the parser
	text, _ := io.ReadAll(input.Text(bytes.NewReader(raw))) // it may end within a character
	return opening{bytes.Clone(raw), strings.TrimSpace(string(text))}
}

func (o opening) format() format {
	switch {
	case isPickle(string(o.raw[:min(len(o.raw), 2)])):
		return pickleFormat
	case strings.HasPrefix(o.text, "<"):
		return pageFormat
	}
	return traceFormat
}

// explain names the format of a file that could not be read, if it is one that we know.
// Otherwise the reader's own error says most.
func (o opening) explain(err error) error {
	switch kind := o.format(); {
	case bytes.HasPrefix(o.raw, []byte("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46")):
		return errors.New("a file of torch.save, not a snapshot: if it holds one, load it and save it with pickle.dump")
	case kind == pickleFormat, kind == pageFormat && !errors.Is(err, memviz.ErrNoSnapshot), opensTrace.MatchString(o.text):
		return err
	}
	for _, kind := range foreign {
		if pattern := regexp.MustCompile(kind.pattern); pattern.MatchString(o.text) || pattern.Match(o.raw) {
			return errors.New(kind.message)
		}
	}
	switch {
	case errors.Is(err, memviz.ErrNoSnapshot):
		return fmt.Errorf("%w; if it stands for a download, fetch the file itself. %s", err, recordEither)
	case strings.ContainsFunc(o.text, func(r rune) bool { return r < '\t' }):
		return errors.New("binary data, not a trace or a snapshot; if it is text, save it as UTF-8. cualloc does not read profiles of pprof, JAX or XProf. " + recordEither)
	}
	return err
}

// isPickle also knows the openings of protocols 0 and 1, so that they are refused as such.
func isPickle(start string) bool {
	switch start {
	case "(d", "(l", "}q", "]q":
		return true
	}
	return strings.HasPrefix(start, "\x80")
}
