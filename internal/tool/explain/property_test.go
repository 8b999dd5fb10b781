package explain

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/units"
)

// moment is the truth about a device, of which a message tells a part, rounded.
type moment struct {
	request, total, free, others, context int64
	live, idle                            int64 // awake, whether on the device or spilled
	asleep, spilled, limit                int64
}

func randomMoment(random *rand.Rand) (m moment) {
	// Cubes make small shares common, so that all orders of size meet.
	share := func(of int64) int64 {
		return int64(float64(of)*random.Float64()*random.Float64()*random.Float64()) / granule * granule
	}
	m.total, m.context = (4+random.Int64N(188))*units.GiB, 300*units.MiB
	m.free = share(m.total-m.context) >> (4 * random.IntN(3))
	if random.IntN(3) == 0 {
		m.others = random.Int64N(m.total - m.context - m.free)
	}
	reserved := m.total - m.context - m.free - m.others
	switch random.IntN(6) {
	case 0:
		m.asleep = 2*units.GiB + random.Int64N(m.total)
	case 1:
		m.spilled = random.Int64N(m.total)
		reserved, m.free = reserved+m.free+m.spilled, 0
	case 2:
		m.limit = reserved + share(m.free)
	}
	m.idle = share(reserved)
	m.live, m.request = reserved-m.idle, granule+share(2*m.total)>>(3*random.IntN(3))
	return m
}

// message is in one of the forms that could tell of the moment.
func (m moment) message(random *rand.Rand) string {
	size := func(n int64) string { return strings.Replace(units.Format(n), " B", " bytes", 1) }
	own, allowed, list := m.context+m.live+m.idle, "", ""
	if m.limit > 0 {
		allowed = size(m.limit) + " allowed; "
	}
	if m.others > 0 {
		list = "Process 77 has " + size(m.others) + " memory in use. "
	}
	switch form := random.IntN(5); {
	case form == 0 && m.asleep == 0:
		return fmt.Sprintf("%s%s (GPU 0; %s total capacity; %s already allocated; %s free; %s%s reserved in total by PyTorch)",
			oomError, size(m.request), size(m.total), size(m.live), size(m.free), allowed, size(m.live+m.idle))
	case form == 1 && m.asleep == 0 && m.limit == 0:
		return fmt.Sprintf("Allocation on device 0 would exceed allowed memory.\nCurrently allocated : %s\nRequested : %s\nDevice limit : %s\nFree (according to CUDA): %s",
			size(m.live), size(m.request), size(m.total), size(m.free))
	case m.spilled > 0:
		list = ownUse + "17179869184.00 GiB memory in use. "
	case form == 2 && m.asleep == 0:
		list = ""
	case form == 3 && m.others == 0:
		list = "Process 78 has " + size(own) + " memory in use. "
	default:
		list += ownUse + size(own) + " memory in use. "
	}
	return sentences(size(m.request), size(m.total), size(m.free), list+allowed, size(m.live+m.asleep), size(m.idle))
}

// contradicts says why the cause cannot be that of the moment, or returns "".
func (m moment) contradicts(cause oom.Cause) string {
	const slack = 64 * units.MiB // for rounding, and what the driver keeps back
	room, reserved := m.free, m.live+m.idle
	if m.limit > 0 {
		room = min(room, m.limit-reserved)
	}
	// The driver could spill no more, so at most the whole device was to be had.
	packed := min(m.idle+room, m.total-m.live)
	switch {
	case cause == Unknown:
	case cause == oom.Oversized && m.request < m.total-slack:
		return "the device is larger"
	case cause != oom.Oversized && m.request > m.total+slack:
		return "the device is smaller"
	case m.request+slack < room:
		return "there was room"
	case cause == oom.Limit && (m.limit == 0 || reserved+m.request < m.limit-slack):
		return "no limit was reached"
	case cause == oom.Limit && m.request > m.free+m.idle+slack:
		return "the device had no room either"
	case cause != oom.Limit && m.request+slack < m.free:
		return "only the limit was in the way"
	case cause == oom.External && (4*(m.others+m.context+slack) < m.total || m.live+m.request > m.total+slack):
		return "others hold little, or the request would not fit without them"
	case cause == oom.Fragmentation && m.request > packed+slack:
		return "perfect packing would not do"
	case cause == oom.Exhausted && m.spilled == 0 && m.request < packed-slack-reserved/1000:
		return "packing would do"
	case cause == oom.Exhausted && m.spilled > 0 && m.request < m.total-m.live-m.others-m.context-slack-reserved/1000:
		return "what is live leaves room"
	}
	return ""
}

func TestNoCauseThatTheFiguresContradict(t *testing.T) {
	random, named := rand.New(rand.NewPCG(3, 4)), map[oom.Cause]int{}
	n := sized(3000, 600)
	for range n {
		m := randomMoment(random)
		text := m.message(random)
		got := read(t, text)
		if why := m.contradicts(got.Cause); why != "" {
			t.Fatalf("%s, in %+v:\n%s\n%s", why, m, text, got.Text())
		}
		if answer := got.Text(); m.asleep > 0 && strings.Contains(answer, "driver has spilled") || m.asleep == 0 && strings.Contains(answer, "is asleep, as in an inference engine that sleeps, and") {
			t.Fatalf("sleep and spilling are confused in %+v:\n%s\n%s", m, text, answer)
		}
		named[got.Cause]++
	}
	// Saying unknown of everything contradicts nothing.
	for _, cause := range oom.Causes {
		if named[cause] < n/200 || named[Unknown] > n/2 {
			t.Fatalf("too few are named: %v", named)
		}
	}
}
