package explain

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/units"
)

// The versions of PyTorch, as their messages tell them apart.
const (
	torchCached    = "1.0 to 1.3"
	torchBrackets  = "1.0 to 2.0"
	torchReserved  = "1.4 to 2.0"
	torchSplit     = "1.10 to 2.0"
	torchMisspelt  = "2.1"
	torchSentences = "2.1 or later"
	torchSpelt     = "2.2 or later"
)

func torchVersions(m *message) string {
	switch {
	case m.word(spelling) == "ty":
		return torchMisspelt
	case m.has(spelling) || m.has(pools):
		return torchSpelt
	case m.has(idle):
		return torchSentences
	case m.has(cached):
		return torchCached
	case m.has(splitHint) && (m.has(reserved) || m.has(brackets)):
		return torchSplit
	case m.has(reserved):
		return torchReserved
	case m.has(brackets):
		return torchBrackets
	}
	return ""
}

func explainPyTorch(m *message, e *Explanation) {
	e.Framework, e.Versions = pyTorch, torchVersions(m)
	contradiction := e.completeTorchFigures(m)
	switch {
	case m.has(vast) || m.has(requested) && len(m.word(requested)) > len("1000000000.00gib") && e.Requested == nil:
		e.Cause, e.Summary = oom.Oversized, "more than 1 EiB was asked for, which is more than any GPU has"
	case contradiction != "":
		e.Summary = "the figures contradict each other"
		e.note("It says that %s, so the text is probably damaged.", contradiction)
	case e.findOversized():
	case e.Idle == nil && e.Requested != nil && or(e.Free, 0) >= *e.Requested+granule && or(e.Allocated, 0)+*e.Requested > or(e.Limit, 2*largest):
		// The device has room and the limit has none, whatever is idle.
		e.diagnose(oom.Figures{Requested: *e.Requested, Total: or(e.Total, largest), Free: *e.Free, Limit: *e.Limit, Reserved: or(e.Allocated, 0), Allocated: or(e.Allocated, 0)})
	case e.lacks(&e.Requested, &e.Total, &e.Free, &e.Allocated, &e.Idle):
		e.say("PyTorch prints these, so this copy is cut short or damaged: paste the whole of it.")
		if e.Versions == "" && e.Requested != nil {
			e.note(`If the original ends at the word "GPU", that is a fault of PyTorch 2.3, and later versions print the rest.`)
		}
	default:
		e.diagnoseTorch()
	}
	switch or(e.Requested, 0) {
	case 20 * units.MiB:
		e.note("PyTorch prints the size of the segment that it wanted, so the tensor may have any size from 1 to 10 MiB.")
	case 2 * units.MiB:
		e.note("PyTorch prints the size of the segment that it wanted, so the tensor has 1 MiB or less.")
	}
	if e.Cause == oom.Fragmentation || e.Cause == oom.External && or(e.Idle, 0) >= *e.Requested {
		e.adviseOnTorchFragments(m)
	}
	e.advise()
}

// completeTorchFigures works out those that follow from the rest, or says why they cannot.
func (e *Explanation) completeTorchFigures(m *message) (contradiction string) {
	if e.Total != nil && or(e.Free, 0) > *e.Total {
		return "more is free than the device has"
	}
	e.Idle = cmp.Or(e.Idle, m.size(cached))
	switch {
	case e.Allocated == nil:
	case or(e.Reserved, largest) < *e.Allocated:
		return "less is reserved than allocated"
	case or(e.Pools, 0) > *e.Allocated:
		return "private pools hold more than is allocated in all"
	case e.Reserved != nil:
		e.Idle = new(*e.Reserved - *e.Allocated)
	default:
		if e.Idle != nil {
			e.Reserved = new(*e.Allocated + *e.Idle)
		}
		*e.Allocated -= or(e.Pools, 0) // PyTorch counts their idle blocks as allocated
	}
	if e.Total != nil && e.Free != nil && e.Reserved != nil {
		e.Outside = new(max(*e.Total-*e.Free-*e.Reserved, 0))
	}
	return ""
}

func (e *Explanation) diagnoseTorch() {
	e.findOwnProcess()
	if *e.Reserved > *e.Total {
		e.note("More is reserved than the device has. The driver has spilled the rest to the host's memory, as on Windows and WSL, which is also slow.")
	}
	hadRoom := e.diagnose(oom.Figures{
		Requested: *e.Requested, Total: *e.Total, Free: *e.Free, Outside: *e.Outside, Limit: or(e.Limit, oom.NoLimit),
		Reserved: *e.Reserved, Allocated: *e.Allocated, Idle: *e.Idle, Graphs: or(e.Pools, 0),
	})
	if or(e.Pools, 0) >= max(or(e.Shortfall, *e.Requested), 1) && e.Cause != Unknown {
		e.say("Private pools keep %s idle, which would be enough: capture fewer CUDA graphs, or let them share a pool.", units.Format(*e.Pools))
	}
	if hadRoom {
		e.note("It does not tell why the free memory was refused. Another process may have held it for a moment; on Windows and WSL the host's memory " +
			"or page file may be full; and some versions do not print a limit that is in force.")
		e.say("Look for a call of torch.cuda.set_per_process_memory_fraction, and watch nvidia-smi and the host's memory during a run.")
	}
}

// findOwnProcess marks the entry that is PyTorch's own, which in a container is a bare pid.
func (e *Explanation) findOwnProcess() {
	if slices.ContainsFunc(e.Processes, func(p Process) bool { return p.Self }) {
		return
	}
	// A process holds what it has reserved and a context. Of two that do, either could be it.
	const rounding, mostBeside = 10 * units.MiB, 2 * units.GiB
	var own *Process
	for i, p := range e.Processes {
		if p.Bytes+rounding >= *e.Reserved && (own == nil || p.Bytes < own.Bytes) {
			own = &e.Processes[i]
		}
	}
	switch {
	case own != nil && (len(e.Processes) == 1 || own.Bytes-*e.Reserved <= mostBeside):
		own.Self = true
		e.note("Process %d is probably this one: in a container, PyTorch does not recognise its own pid.", own.PID)
	case len(e.Processes) > 0:
		e.note("It does not tell which of the processes is this one.")
	}
}

func (e *Explanation) adviseOnTorchFragments(m *message) {
	name := "PYTORCH_CUDA_ALLOC_CONF"
	if m.has(variable) {
		name = strings.ToUpper(m.word(variable)) + "ALLOC_CONF"
	}
	// A segment that could hold the request again is then not cut up for smaller ones.
	threshold := min(max(int64(1)<<bits.Len64(uint64(*e.Requested/units.MiB))/2, 32), 512)
	split := fmt.Sprintf("%s=max_split_size_mb:%d", name, threshold)
	switch e.Versions {
	case torchCached:
		e.say("This version has no setting against fragmentation. Pad inputs to a few sizes and run the largest first, or upgrade to 2.1 or later.")
	case torchReserved:
		e.say("From 1.10 on, try %s; earlier versions have no such setting. Or pad inputs to a few sizes, and run the largest first.", split)
	case torchSplit:
		e.Fix = split
		e.say("Try %s, set before the program starts. It keeps small tensors out of large segments, but can also do harm. Or upgrade to 2.1 or later, which has a better cure.", e.Fix)
	default:
		e.Fix = name + "=expandable_segments:True"
		e.say("Try %s, set before the program starts, so that idle memory can be used at another size. Where that is not supported, as on Windows, try max_split_size_mb:%d.", e.Fix, threshold)
		e.note("It does not tell which settings were on, or how large the idle pieces are.")
	}
	e.say("Calling torch.cuda.empty_cache() now will not help: PyTorch did that before it failed.")
}

// explainAsync is for backend:cudaMallocAsync, whose message does not tell what the pool keeps idle.
func explainAsync(_ *message, e *Explanation) {
	e.Framework, e.Versions = pyTorch, "2.0 or later, with backend:cudaMallocAsync"
	if !e.findOversized() && !e.lacks(&e.Requested, &e.Total, &e.Allocated) {
		// If it fails even with nothing idle and nobody else, that is the cause.
		rest := max(*e.Total-*e.Allocated, 0)
		if best := (oom.Figures{Requested: *e.Requested, Total: *e.Total, Free: rest, Reserved: *e.Allocated, Allocated: *e.Allocated, Limit: or(e.Limit, oom.NoLimit)}); best.Room() < best.Requested {
			e.diagnose(best)
		} else {
			e.lacks(&e.Idle)
		}
	}
	e.advise()
}

func explainOldPyTorch(_ *message, e *Explanation) {
	e.Framework, e.Versions = pyTorch, "0.4 or earlier"
	e.lacks(&e.Requested, &e.Total, &e.Free, &e.Allocated)
	e.note("The file and line are those of PyTorch's own source. Later versions print this only for memory that their allocator does not manage.")
	e.say("Run nvidia-smi to see whether another process holds the device. If none does, use a smaller batch or model.")
	e.say("From 1.0 on, PyTorch prints the figures.")
}
