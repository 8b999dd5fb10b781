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
	switch end := m.word(backEnd); {
	case end != "" && end != "cuda" && end != "hip":
		return "on " + strings.ToUpper(end) // whose messages have a history of their own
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
	told := e.Requested != nil && e.Total != nil && e.Allocated != nil
	switch {
	case contradiction != "":
		e.Summary = "the figures contradict each other"
		e.note("It says that %s, so a figure was misreported or miscopied.", contradiction)
	case e.findOversized(m), e.findTorchLimit():
	case told && e.Free != nil && e.Idle != nil:
		e.diagnoseTorch(m)
	case told && e.overfull():
		e.exhaust(*e.Allocated + *e.Requested - *e.Total)
	case e.findCrowding():
		return
	case told && m.word(backEnd) == "xpu" && e.Idle != nil:
		e.Summary = fmt.Sprintf("%s was refused, and this message does not tell what was free", units.Format(*e.Requested))
		e.say("Run {smi} to see what others hold. Some of Intel's GPUs also refuse any one buffer of more than 4 GiB.")
	default:
		e.lacks(&e.Requested, &e.Total, &e.Free, &e.Allocated, &e.Idle)
		e.say("If PyTorch printed more figures than these, paste the whole error.")
		if e.Versions == "" && e.Requested != nil && e.Total == nil {
			e.note(`If the original ends at the word "GPU", that is a fault of PyTorch 2.3, and later versions print the rest.`)
		}
	}
	switch or(e.Requested, 0) {
	case 20 * units.MiB:
		e.note("PyTorch prints the size of the segment that it wanted, so the tensor may have any size from 1 to 10 MiB.")
	case 2 * units.MiB:
		e.note("PyTorch prints the size of the segment that it wanted, so the tensor has 1 MiB or less.")
	}
	if e.Cause == oom.Fragmentation {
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
		if or(e.Pools, 0) > 0 {
			e.note("The %s that PyTorch calls allocated includes the idle memory of its private pools.", units.Format(*e.Allocated))
			*e.Allocated -= *e.Pools
		}
	}
	if e.Total != nil && e.Free != nil && e.Reserved != nil && *e.Reserved+*e.Free <= *e.Total+sliver {
		e.Outside = new(max(*e.Total-*e.Free-*e.Reserved, 0))
	}
	return ""
}

// findTorchLimit names a limit that was reached on a device with room. What is idle below it changes nothing:
// PyTorch has released all that it could.
func (e *Explanation) findTorchLimit() bool {
	if e.Requested == nil || e.Limit == nil || e.Allocated == nil || or(e.Free, 0) < *e.Requested+sliver {
		return false
	}
	over := or(e.Reserved, *e.Allocated) + *e.Requested - *e.Limit
	if over <= -sliver {
		return false
	} else if over <= 0 {
		e.note(byAHair)
	}
	e.passLimit(*e.Allocated + or(e.Pools, 0))
	if or(e.Idle, 0) >= *e.Requested {
		e.note("%s below the limit is idle, but no piece of that could serve the request.", units.Format(*e.Idle))
	}
	return true
}

// overfull reports whether the request cannot fit beside what is allocated on the device, whatever else the message omits.
func (e *Explanation) overfull() bool {
	own := e.ownIndex()
	allOnDevice := *e.Allocated+or(e.Free, 0) <= *e.Total+sliver && (own < 0 || e.Processes[own].Bytes >= *e.Allocated)
	return allOnDevice && or(e.Free, 0) < *e.Requested && *e.Allocated+*e.Requested > *e.Total+sliver
}

// findCrowding blames other processes from the list alone, for a message that has lost PyTorch's own figures.
func (e *Explanation) findCrowding() bool {
	if e.Requested == nil || e.Total == nil || e.Free == nil || e.Limit != nil {
		return false
	}
	own, others := e.ownAndOthers()
	if 4*others < *e.Total || own+others+*e.Free > *e.Total+sliver || *e.Free >= *e.Requested || *e.Free+others < *e.Requested {
		return false
	}
	e.Cause, e.Summary = oom.External, fmt.Sprintf("%s does not fit because other processes hold %s or more of the device", units.Format(*e.Requested), units.Format(others))
	e.say("Stop them, or choose another device with {visible}.")
	return true
}

// ownAndOthers splits what the listed processes hold. If the list does not say which is this one, it takes the largest.
func (e *Explanation) ownAndOthers() (own, others int64) {
	var listed int64
	for _, p := range e.Processes {
		listed, own = listed+p.Bytes, max(own, p.Bytes)
	}
	if i := e.ownIndex(); i >= 0 {
		own = e.Processes[i].Bytes
	}
	return own, listed - own
}

func (e *Explanation) ownIndex() int {
	return slices.IndexFunc(e.Processes, func(p Process) bool { return p.Self })
}

// diagnoseTorch first checks that what is reserved is on the device. It may also have spilled to the
// host, and then competes for the device, or be asleep, and then takes none of it.
func (e *Explanation) diagnoseTorch(m *message) {
	f := oom.Figures{
		Requested: *e.Requested, Total: *e.Total, Free: *e.Free, Outside: or(e.Outside, 0), Limit: or(e.Limit, oom.NoLimit),
		Reserved: *e.Reserved, Allocated: *e.Allocated, Idle: *e.Idle, Graphs: or(e.Pools, 0),
	}
	excess := f.Reserved + f.Free - f.Total
	// Only Linux meters processes, and only Windows spills. Sleep came long after the brackets.
	canSpill := m.has(unmetered) || m.has(brackets) || len(e.Processes) == 0 && f.Free < sliver
	switch held, others, asleep := e.findSleep(); {
	case asleep:
		e.diagnoseAsleep(f, held, others)
	case excess <= sliver:
		e.findOwnProcess()
		e.diagnose(f)
	case canSpill || excess <= f.Total/16:
		e.note("More is reserved than the device holds. The driver has spilled the rest to the host's memory, as on Windows and WSL, which is also slow.")
		e.Outside = &f.Outside
		if beyond := f.Allocated + f.Graphs + f.Requested - f.Total; beyond <= 0 {
			f.Idle -= excess
			e.diagnose(f)
		} else if !e.hadRoom(f.Room()) {
			e.exhaust(beyond)
		}
	case !e.hadRoom(f.Room()):
		e.Summary = "more is reserved than the device holds, so the figures do not tell what fills it"
		e.note("The rest is asleep, as in an inference engine that sleeps, or has spilled to the host's memory, as on Windows.")
		e.say("Run {smi} to see who holds the device.")
	}
	if e.Cause == oom.Exhausted && f.Graphs >= or(e.Shortfall, f.Requested) {
		e.say("Private pools keep %s idle, which would be enough: capture fewer CUDA graphs, or let them share a pool.", units.Format(f.Graphs))
	}
	if e.unexplained {
		e.adviseOnRoom()
	}
}

func (e *Explanation) adviseOnRoom() {
	e.note("It does not tell why the free memory was refused. Another process may have held it for a moment; the host's memory, its page file " +
		"or the process's addresses may have run out; and some versions do not print a limit that is in force.")
	e.say("Look for a call of torch.cuda.set_per_process_memory_fraction and at ulimit -v, and watch {smi} and the host's memory during a run.")
}

// findSleep reports whether this process holds less than it has reserved. If the list does not say which
// is this one, held is the most that it can hold, and others the least that the rest do.
func (e *Explanation) findSleep() (held, others int64, asleep bool) {
	held, others = e.ownAndOthers()
	holdsLess := held > 0 && held+sliver < *e.Reserved // some drivers give every process as nothing
	if e.ownIndex() >= 0 {
		return held, max(*e.Total-*e.Free-held, 0), holdsLess
	}
	isListed := held+others+*e.Reserved+*e.Free > *e.Total+sliver
	return held, others, holdsLess && isListed
}

func (e *Explanation) diagnoseAsleep(f oom.Figures, held, others int64) {
	e.note("This process holds no more than %s, which is less than it has reserved. The rest is asleep, as in an inference engine that sleeps, and takes none of the device.", units.Format(held))
	e.Outside = nil
	if f.Total-f.Free-held-others <= f.Total/16 { // the list accounts for the device
		e.Outside = &others
	}
	if e.hadRoom(f.Room()) {
		return
	}
	// What is idle may be asleep too, so a cause must hold whether it is or not.
	switch missing := f.Requested - f.Free - f.Idle; {
	case e.Outside != nil && 4*others >= f.Total && f.Free+others >= f.Requested:
		e.Cause, e.Summary = oom.External, fmt.Sprintf("%s does not fit because others hold %s of the device", units.Format(f.Requested), units.Format(others))
		e.miss(missing)
	case e.Outside != nil && missing > 0 && (4*others < f.Total || missing > others):
		e.exhaust(missing)
	default:
		e.Summary = fmt.Sprintf("%s was refused, and the figures do not tell what is awake", units.Format(f.Requested))
	}
}

// findOwnProcess marks the entry that is PyTorch's own, which in a container is a bare pid.
func (e *Explanation) findOwnProcess() {
	if e.ownIndex() >= 0 {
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
	const pad = "Pad inputs to a few sizes, and run the largest first."
	switch end := m.word(backEnd); {
	case e.clues.has(pagesOn) && !e.clues.has(pagesRefused):
		e.note("expandable_segments is on already, so the idle memory shares its pages with live tensors, or belongs to other streams.")
		e.say("%s", pad)
		if !e.nearlyFull {
			e.say("%s", e.dialect().less)
		}
	case end == "npu":
		e.Fix = "PYTORCH_NPU_ALLOC_CONF=expandable_segments:True"
		e.say("Try %s, set before the program starts.", e.Fix)
	case end != "" && end != "cuda" && end != "hip", e.clues.has(splitsOn) && (e.Versions == torchSplit || e.clues.has(pagesRefused)):
		e.say("%s", pad)
	case e.clues.has(pagesRefused):
		e.Fix = split
		e.say("Try %s, set before the program starts, since the log says that this platform has no expandable segments.", e.Fix)
	case e.Versions == torchCached:
		e.say("This version has no setting against fragmentation. Pad inputs to a few sizes and run the largest first, or upgrade to 2.1 or later.")
	case e.Versions == torchReserved:
		e.say("From 1.10 on, try %s; earlier versions have no such setting. Or pad inputs to a few sizes, and run the largest first.", split)
	case e.Versions == torchSplit:
		e.Fix = split
		e.say("Try %s, set before the program starts. It keeps small tensors out of large segments, but can also do harm. Or upgrade to 2.1 or later, which has a better cure.", e.Fix)
	default:
		e.Fix = name + "=expandable_segments:True"
		e.say("Try %s, set before the program starts, so that idle memory can be used at another size. Where that is not supported, as on Windows, try max_split_size_mb:%d.", e.Fix, threshold)
		e.note("It does not tell which settings were on, or how large the idle pieces are.")
	}
	if e.clues.vendor() == nvidia && !e.nearlyFull && !e.clues.has(pagesOn) && !e.clues.has(pagesRefused) {
		e.say("cualloc can use such idle memory with no setting: on Linux with PyTorch 2.5 or later, run the script with python -m cualloc_torch.")
	}
	e.say("Calling empty_cache() now will not help: PyTorch did that before it failed.")
}

// explainAsync is for backend:cudaMallocAsync, whose message does not tell what the pool keeps idle.
func explainAsync(m *message, e *Explanation) {
	e.Framework, e.Versions = pyTorch, "2.0 or later, with backend:cudaMallocAsync"
	switch {
	case len(m.sizes) == 0:
		e.Summary = "the device refused memory, and this back end of PyTorch prints no figures"
		e.say("Run {smi} to see what others hold. PyTorch's own allocator does print figures: remove backend:cudaMallocAsync, which ComfyUI sets unless given --disable-cuda-malloc.")
	case e.findOversized(m), e.lacks(&e.Requested, &e.Total, &e.Allocated):
	case e.overfull():
		e.exhaust(*e.Allocated + *e.Requested - *e.Total)
	case *e.Allocated+*e.Requested > or(e.Limit, 2*largest) && *e.Limit < *e.Total:
		e.passLimit(*e.Allocated)
	case e.lacks(&e.Free):
	case e.hadRoom(*e.Free):
		e.adviseOnRoom()
	case *e.Allocated > *e.Total:
		e.note("More is allocated than the device has. The driver has spilled the rest to the host's memory, as on Windows and WSL.")
		e.exhaust(*e.Allocated + *e.Requested - *e.Total)
	default:
		e.Summary = fmt.Sprintf("%s was refused with %s free", units.Format(*e.Requested), units.Format(*e.Free))
		e.note("It does not tell whether the other %s is held by others or idle in the driver's pool.", units.Format(max(*e.Total-*e.Allocated-*e.Free, 0)))
		e.say("Run {smi} to see what others hold.")
	}
	e.advise()
}

func explainOldPyTorch(_ *message, e *Explanation) {
	e.Framework, e.Versions = pyTorch, "0.4 or earlier"
	e.lacks(&e.Requested, &e.Total, &e.Free, &e.Allocated)
	e.note("The file and line are those of PyTorch's own source. Later versions print this only for memory that their allocator does not manage.")
	e.say("Run {smi} to see whether another process holds the device. If none does, use a smaller batch or model.")
	e.say("From 1.0 on, PyTorch prints the figures.")
}
