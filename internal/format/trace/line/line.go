package line

import (
	"strconv"
	"strings"
)

// Header opens a trace, and is followed by the number of its format.
const Header = "# cualloc trace, format "

// Newest is the format that is written.
const Newest = 2

// MaxBytes is the largest size of an allocation.
const MaxBytes = 1 << 59

// Op is the kind of a line. Those of format 1 are their letters.
type Op byte

// The events of format 1.
const (
	Alloc      Op = 'a'
	Free       Op = 'f'
	Record     Op = 'r' // the allocation is also used on another stream
	EmptyCache Op = 'e'
	Step       Op = 's' // unless it is Marked, the work of all streams is complete
)

// The events that format 2 adds, and then its hints.
const (
	Ask      Op = iota + 1 // a request that got nothing, and was no out-of-memory error of the device
	Growable               // an empty buffer that can grow to Bytes
	Resize
	Escape
	Stream
	Retire
	Pool
	Scope
	Close // of a pool, or of a scope that is empty
	Limit
	Capture
	EndCapture // of the capture whose first stream it names
	Sleep
	Wake
	Trim
	Set

	Device  // its size, and the settings at the start
	Outside // others hold Bytes from now on
	Cached  // the recording began with so many idle bytes, which it leaves out
	Done    // a stream's work up to ID events ago is complete, once it has been asked Bytes more times
	Waited  // the program waited for some work, which has the allocator poll
	At      // the driver handed out Bytes at the address ID
	Peak    // reserved bytes reached a new peak
	Paged   // the allocator changed to pages
	Stop    // the recording ended
)

// IsHint reports whether the line is no event.
func (op Op) IsHint() bool { return Device <= op && op <= Stop }

// String returns the word that opens the line.
func (op Op) String() string { return forms[op].Word }

// Flags are the words that follow a line's numbers. Their meaning depends on its Op.
type Flags uint8

// The flags of requests: Alloc, Ask, Resize and Wake.
const (
	Try      Flags = 1 << iota
	Wait           // AllocWait or ResizeWait
	Also           // one more size, or one more captured stream, for the call on the line before
	Failed         // with an out-of-memory error; the next lines undo it
	Denied         // a Wake that gave up
	Quota          // a quota refused it
	Pressure       // the steps of recovery failed, and the program was asked to free buffers
)

// The flags of the other events.
const (
	Marked Flags = 1 // Step: MarkStep, which completes no work

	Aborted Flags = 1 // EndCapture: it left no graph

	Adopted   Flags = 1 // Stream
	PerThread Flags = 2

	Lost      Flags = 1 // Retire: its owner destroyed it, and the allocator saw that
	Forgotten Flags = 2 // or did not

	Earlier Flags = 1 // Paged: before the recording began

	Segments Flags = 1 // Pool; with neither, the policy is the allocator's
	Pages    Flags = 2
)

// Line is one line. Only the fields in the [Form] of its Op count.
type Line struct {
	Op     Op
	Flags  Flags
	ID     uint64
	Bytes  int64
	Stream uint64
	Scope  uint64 // a scope or a pool; 0 is neither
	Text   string
}

// Field is one number of a line.
type Field uint8

// The fields.
const (
	IDField     Field = iota
	SizeField         // Bytes, up to MaxBytes
	AmountField       // Bytes, of any size
	StreamField
	ScopeField
)

// Form is how a line is written: a word, numbers, flags and a quoted text.
type Form struct {
	Word     string
	Usage    string
	Fields   []Field
	Optional bool     // the last field is left out if it is 0
	Flags    []string // by bit
	HasText  bool
}

func form(usage string, flags string, fields ...Field) Form {
	word, _, _ := strings.Cut(usage, " ")
	return Form{word, usage, fields, strings.HasSuffix(usage, "]"), strings.Split(flags, ","), strings.HasSuffix(usage, `"`)}
}

var forms = [256]Form{
	Alloc:      form("a ID BYTES STREAM [SCOPE]", "try,wait,also,failed", IDField, SizeField, StreamField, ScopeField),
	Free:       form("f ID", "", IDField),
	Record:     form("r ID STREAM", "", IDField, StreamField),
	EmptyCache: form("e", ""),
	Step:       form("s", "marked"),

	Ask:        form("ask BYTES STREAM [SCOPE]", "try,wait,also,,,quota,pressure", SizeField, StreamField, ScopeField),
	Growable:   form("growable ID BYTES STREAM [SCOPE]", "", IDField, AmountField, StreamField, ScopeField),
	Resize:     form("resize ID BYTES", ",wait,,failed,,quota,pressure", IDField, SizeField),
	Escape:     form("escape ID", "", IDField),
	Stream:     form("stream STREAM", "adopted,thread", StreamField),
	Retire:     form("retire STREAM", "lost,forgotten", StreamField),
	Pool:       form(`pool POOL "LABEL"`, "segments,pages", ScopeField),
	Scope:      form(`scope SCOPE OUTER "LABEL"`, "", ScopeField, IDField),
	Close:      form("close SCOPE", "", ScopeField),
	Limit:      form("limit SCOPE BYTES", "", ScopeField, AmountField),
	Capture:    form("capture POOL STREAM", ",,also", ScopeField, StreamField),
	EndCapture: form("end STREAM", "aborted", StreamField),
	Sleep:      form("sleep POOL", "", ScopeField),
	Wake:       form("wake POOL", ",,,failed,denied", ScopeField),
	Trim:       form("trim BYTES", "", AmountField),
	Set:        form(`set "SETTINGS"`, ""),

	Device:  form(`device BYTES "SETTINGS"`, "", AmountField),
	Outside: form("outside BYTES", "", AmountField),
	Cached:  form("cached BYTES", "", AmountField),
	Done:    form("done STREAM AGO [QUERIES]", "", StreamField, IDField, AmountField),
	Waited:  form("waited", ""),
	At:      form("at ADDRESS BYTES", "", IDField, AmountField),
	Peak:    form("peak BYTES", "", AmountField),
	Paged:   form("paged", "earlier"),
	Stop:    form("stop", ""),
}

// Form returns that of op. Its Word is empty if there is no such Op.
func (op Op) Form() *Form { return &forms[op] }

// Named returns the Op that a word in any letter case stands for, or 0.
func Named(word []byte) Op {
	if len(word) == 1 {
		if op := Op(word[0] | ('a' - 'A')); len(forms[op].Word) == 1 {
			return op
		}
	}
	for op := Ask; op <= Stop; op++ {
		if strings.EqualFold(string(word), forms[op].Word) {
			return op
		}
	}
	return 0
}

func (l *Line) field(f Field) uint64 {
	switch f {
	case IDField:
		return l.ID
	case SizeField:
		return uint64(min(l.Bytes, MaxBytes))
	case AmountField:
		return uint64(l.Bytes)
	case StreamField:
		return l.Stream
	}
	return l.Scope
}

// oneWord keeps a quoted text from being split, or taken for a comment.
var oneWord = strings.NewReplacer(" ", `\x20`, "#", `\x23`)

// Append appends the line and a newline.
func (l *Line) Append(text []byte) []byte {
	f := &forms[l.Op]
	text = append(text, f.Word...)
	for i, field := range f.Fields {
		if n := l.field(field); n != 0 || !f.Optional || i < len(f.Fields)-1 {
			text = strconv.AppendUint(append(text, ' '), n, 10)
		}
	}
	for bit := 0; l.Flags>>bit != 0; bit++ {
		if l.Flags>>bit&1 != 0 {
			text = append(append(text, ' '), f.Flags[bit]...)
		}
	}
	if l.Text != "" {
		text = append(append(text, ' '), oneWord.Replace(strconv.Quote(l.Text))...)
	}
	return append(text, '\n')
}
