package explain

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/units"
)

// explainBFC is for the allocator of TensorFlow and JAX. Its limit is all that it knows of
// the device, and so stands for the total.
func explainBFC(m *message, e *Explanation) {
	e.Framework = tensorFlow
	if !m.has(shape) && !m.clues.has(byTensorFlow) && (m.clues.has(byJAX) || m.has(fromXLA) || m.has(needed)) {
		e.Framework = jax
	}
	e.Requested = cmp.Or(m.size(rounded), m.size(fromXLA), e.Requested, tensorBytes(m.words[shape]))
	if more := m.size(growth); e.Reserved == nil && more != nil && *more <= or(e.Limit, -1) {
		e.Reserved = new(*e.Limit - *more)
	}
	isHost := func(name string) bool { return strings.Contains(name, "cpu") || strings.Contains(name, "host") }
	if all := m.size(needed); all != nil && m.size(room) != nil {
		e.note("XLA could bring the compiled program down only to %s, where it had %s for it.", units.Format(*all), units.Format(*m.size(room)))
	} else if all != nil {
		e.note("XLA could bring the compiled program down only to %s, which is more than it had for it.", units.Format(*all))
	}
	switch {
	case m.has(needed) && e.Requested == nil && e.Limit == nil:
		e.Summary = "this is only a warning: the compiled program is larger than its room, and will probably fail"
		e.say("%s", e.dialect().less)
		return
	case m.has(harmless):
		e.Summary = "this is only a warning: the caller went on without the memory, perhaps more slowly"
		e.say("If the program ended, look further on for the error.")
		return
	case isHost(m.word(allocatorName)) || m.has(shape) && isHost(m.words[shape][2]):
		e.Summary = refusedHost
		e.say(lessOnHost)
		return
	case e.findOversized(m):
	case e.lacks(&e.Requested, &e.Limit, &e.Allocated):
		e.note("Nor does it tell the size of the device, or what others hold.")
		if e.Framework == tensorFlow {
			e.say(`Paste the log from "ran out of memory" to the lines Limit and InUse, which TensorFlow prints before the error unless TF_CPP_MIN_LOG_LEVEL is above 0.`)
		}
	case *e.Allocated > or(e.Reserved, *e.Limit) || or(e.Reserved, 0) > *e.Limit:
		e.Summary = "the figures contradict each other"
		e.note("It says that more is in use than the pool has or may have, so a figure was misreported or miscopied.")
	default:
		pool := or(e.Reserved, *e.Limit)
		e.Idle = new(pool - *e.Allocated)
		e.diagnose(oom.Figures{Requested: *e.Requested, Total: *e.Limit, Free: *e.Limit - pool, Reserved: pool, Allocated: *e.Allocated, Idle: *e.Idle, Limit: oom.NoLimit})
		if e.unexplained {
			e.say("Run {smi}, and stop what else holds the device.")
			e.note("The pool was below its limit and could not grow, so others probably took the memory after the program began.")
		} else if e.Reserved == nil && e.Cause == oom.Fragmentation {
			e.note("It does not tell whether the pool had grown to its limit. If it had not, others may hold the rest.")
		}
		e.note("It does not tell the size of the device. If that is well above %s, a setting or another process kept the limit low.", units.Format(*e.Limit))
	}
	e.advise()
	if e.Cause != oom.Fragmentation && !e.unexplained && (e.Cause != oom.Oversized || e.Idle != nil) {
		e.say("%s", e.dialect().limit)
	}
}

// elementBytes has the size of each of TensorFlow's types that has one.
var elementBytes = map[string]int64{
	"bool": 1, "int8": 1, "uint8": 1, "qint8": 1, "quint8": 1, "half": 2, "float16": 2, "bfloat16": 2, "int16": 2, "uint16": 2,
	"float": 4, "float32": 4, "int32": 4, "uint32": 4, "qint32": 4, "double": 8, "float64": 8, "int64": 8, "uint64": 8, "complex64": 8, "complex128": 16,
}

// tensorBytes takes the dimensions and the type. It returns nil if they do not tell.
func tensorBytes(words []string) *int64 {
	if len(words) == 0 || elementBytes[words[1]] == 0 {
		return nil
	}
	bytes := elementBytes[words[1]]
	for dimension := range strings.FieldsFuncSeq(words[0], func(r rune) bool { return r == ',' }) {
		n, err := strconv.ParseInt(dimension, 10, 64)
		if err != nil || n == 0 || n > largest/bytes {
			return nil
		}
		bytes *= n
	}
	return &bytes
}

func explainCuPy(m *message, e *Explanation) {
	e.Framework = cuPy
	if sum := m.size(reservedWithRequest); sum != nil && *sum >= or(e.Requested, largest) {
		e.Reserved = new(*sum - *e.Requested)
	}
	switch {
	case e.findOversized(m):
	case e.Limit != nil && e.Requested != nil && e.Reserved != nil && *e.Reserved+*e.Requested > *e.Limit:
		// CuPy compares these before it asks the driver.
		e.passLimit(*e.Reserved)
		e.note("It does not tell whether the device had room, or how much of the pool was idle.")
	default:
		e.lacks(&e.Requested, &e.Total, &e.Free, &e.Idle)
	}
	if e.Reserved != nil {
		e.note("What CuPy calls allocated or total is what its pool has reserved, idle blocks included.")
	}
	e.advise()
}

var ownSummaries = map[oom.Cause]string{
	oom.Oversized:     "the request is more than the whole device has",
	oom.Limit:         "the device has room, but a limit is in the way",
	oom.External:      "others hold the memory that the request needs",
	oom.Fragmentation: "there is enough memory, but no piece of it could serve the request",
	oom.Exhausted:     "the request does not fit beside the live buffers",
}

// explainOwn keeps the cause and the setting that the allocator named, since it saw every block.
func explainOwn(m *message, e *Explanation) {
	e.Framework, e.Cause = cualloc, oom.Cause(m.word(ownCause))
	e.Summary = ownSummaries[e.Cause]
	if m.has(quota) {
		e.Summary = "the quota of a scope is in the way"
		e.say("Free buffers of that scope, wait for that with AllocWait, or raise the quota with SetLimit. No setting will help.")
		return
	}
	if config, _, err := settings.Load([]string{m.word(ownFix)}, nil); err == nil && m.has(ownFix) {
		var fix []string
		for pair := range strings.SplitSeq(strings.Trim(m.word(ownFix), ","), ",") {
			key, _, _ := strings.Cut(pair, ":")
			setting := config.Get(key) // in its proper case
			fix = append(fix, setting.Key+":"+setting.Value)
		}
		e.Fix = settings.EnvOwn + "=" + strings.Join(fix, ",")
		e.say("The message recommends %s.", e.Fix)
	}
	e.advise()
}
