package snapshot

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/format/pickle"
)

func (r *reader) history(traces, annotations pickle.Value, native bool) [][]Event {
	// Every list is counted before any is converted, so a refusal comes at once.
	var lists [][]pickle.Value
	for _, v := range r.devices(traces) {
		lists = append(lists, r.list(v, "device_traces"))
	}
	apart := r.annotations(annotations, len(lists), native)
	if r.err != nil || len(lists) == 0 {
		return nil
	}
	history := make([][]Event, len(lists))
	for device, list := range lists {
		if history[device] = r.events(list, apart[device], native); r.failedIn("device", device) {
			break
		}
	}
	return history
}

// devices returns the event list of each device. People's scripts also keep them in
// a dict by ordinal, or keep one device's events alone.
func (r *reader) devices(traces pickle.Value) []pickle.Value {
	var lists []pickle.Value
	switch items := r.doc.Items(traces); {
	case r.doc.Kind(traces) == pickle.Dict:
		for entry := range slices.Chunk(r.doc.Entries(traces), 2) {
			device := r.device(entry[0])
			lists = append(lists, make([]pickle.Value, max(device+1-len(lists), 0))...)
			lists[device] = entry[1]
		}
	case len(items) > 0 && r.doc.Kind(items[0]) == pickle.Dict:
		lists = []pickle.Value{traces}
	case len(items) > maxDevices:
		r.failf("more than the limit of %d devices", maxDevices)
	default:
		lists = r.list(traces, "device_traces")
	}
	return lists
}

// annotations returns those of each device that stand for events, in order of time.
// They are an extra, so one that makes no sense is passed over.
func (r *reader) annotations(list pickle.Value, devices int, native bool) [][]Event {
	doc, found := r.doc, make([][]Event, devices)
	if doc.Kind(list) != pickle.List {
		return found
	}
	for _, v := range r.list(list, "external_annotations") {
		if len(doc.Entries(v)) > 2*maxKeys || doc.Text(doc.Get(v, "stage")) != "END" {
			continue
		}
		e := Event{Action: Action(doc.Text(doc.Get(v, "name")))}
		switch {
		case e.Action == Step || strings.HasPrefix(string(e.Action), "Optimizer.step"):
			e.Action = Step
		case native && e.Action.isAnnotation():
			e.Stream, e.Pool = Stream(r.handle(doc.Get(v, "stream"), "stream")), r.poolID(doc.Get(v, "pool_id"), "pool_id")
		default:
			continue
		}
		device, _ := doc.Int(doc.Get(v, "device"))
		var timed bool
		if e.Micros, timed = doc.Int(doc.Get(v, "time_us")); timed && 0 <= device && device < int64(devices) {
			found[device] = append(found[device], e)
		}
	}
	for _, events := range found {
		slices.SortStableFunc(events, func(a, b Event) int { return cmp.Compare(a.Micros, b.Micros) })
	}
	return found
}

func (r *reader) events(records []pickle.Value, annotations []Event, native bool) []Event {
	events := slices.Grow([]Event(nil), len(records)+len(annotations))
	// PyTorch's annotations outlast the events that its ring has dropped.
	begun := native
	annotate := func() {
		if begun {
			events = append(events, annotations[0])
		}
		annotations = annotations[1:]
	}
	for i, v := range records {
		if r.isNone(v) {
			continue
		}
		e := r.event(v)
		if r.failedIn("event", i) {
			return nil
		}
		for len(annotations) > 0 && annotations[0].Micros < e.Micros {
			annotate()
		}
		events, begun = append(events, e), begun || e.Micros != 0
	}
	for len(annotations) > 0 {
		annotate()
	}
	return events
}

func (r *reader) event(record pickle.Value) (e Event) {
	var frames, label pickle.Value
	for key, v := range r.fields(record) {
		switch key {
		case "action":
			e.Action = Action(r.doc.Text(v))
		case onHostKey:
			e.OnHost = r.flag(v)
		case asleepKey:
			e.Asleep = r.flag(v)
		case graphKey:
			e.Graph = r.flag(v)
		case "pool_id":
			e.Pool = r.poolID(v, key)
		case "addr":
			e.Addr = Addr(r.handle(v, key))
		case "size":
			e.Size = r.size(v, key)
		case "stream":
			e.Stream = Stream(r.handle(v, key))
		case "device_free":
			e.Free = r.size(v, key)
		case "time_us":
			e.Micros, _ = r.doc.Int(v)
		case "frames":
			frames = v
		case "user_metadata":
			label = v
		}
	}
	switch e.Action {
	case "free": // from before the two halves of a free were told apart
		e.Action = FreeCompleted
		fallthrough
	case Alloc, FreeRequested, FreeCompleted, SegmentAlloc, SegmentFree, SegmentMap, SegmentUnmap:
		r.checkRange(e.Addr, e.Size)
	}
	e.Origin = r.origins.find(label, frames)
	return e
}
