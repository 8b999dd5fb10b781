// Package lockedfile creates a file that has one writer at a time, among all processes that
// use this package. Readers are not hindered, and the lock ends with its process.
package lockedfile

import "errors"

// ErrBusy is what Create returns for a file that is still being written. It leaves that file as it is.
var ErrBusy = errors.New("the file is still being written")
