//go:build race

package allocator_test

import "slices"

// The race detector is slow, and the default and slack together take every lock that plain segments do.
func init() {
	raceDetector = true
	policies = slices.DeleteFunc(policies, func(p struct{ name, conf string }) bool { return p.conf == pytorch })
}
