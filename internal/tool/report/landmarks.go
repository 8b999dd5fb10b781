package report

import "fmt"

const mostFailures = 500

// landmark is a moment that the page offers by name.
type landmark struct {
	Name   string `json:"name"`  // on its button
	Title  string `json:"title"` // over its map
	Detail string `json:"detail,omitempty"`
	Failed bool   `json:"failed,omitempty"`
	Moment int    `json:"moment"` // an index of the drawing's moments

	place place
}

func peakLandmarks(from source, line *timeline) []landmark {
	marks := []landmark{
		{Name: "Peak live", Title: "At the peak of live memory", place: place{at: from.settle(line.peakLive.at)}},
		{Name: "Peak reserved", Title: "At the peak of reserved memory", place: place{at: from.settle(line.peakReserved.at)}},
	}
	if marks[0].place == marks[1].place {
		marks[0].Title = "At the peak of live and of reserved memory"
	}
	return marks
}

// fullest is the place that a diagnosis is of. When reserved bytes reach their peak, the
// buffers that they are for are still to come.
func fullest(from source, line *timeline) place { return place{at: from.settle(line.fullest.at)} }

// withFailures puts the last of count failures before marks, and returns the earlier ones
// apart. describe gives the place and the request of each.
func (p *Page) withFailures(marks []landmark, count int, describe func(i int) (place, string)) (main, earlier []landmark) {
	if count == 0 {
		return marks, nil
	}
	for i := max(count-mostFailures, 0); i < count; i++ {
		mark := landmark{Name: "Failure", Title: "At the failure", Failed: true}
		if mark.place, mark.Detail = describe(i); count > 1 {
			mark.Name, mark.Title = "Failure "+grouped(i+1), fmt.Sprintf("At failure %s of %s", grouped(i+1), grouped(count))
		}
		earlier = append(earlier, mark)
	}
	p.note(count > 1, "There are %s failures. The diagnosis is of the last.", grouped(count))
	p.note(count > mostFailures, "The last %d failures are offered.", mostFailures)
	last := len(earlier) - 1
	return append([]landmark{earlier[last]}, marks...), earlier[:last]
}
