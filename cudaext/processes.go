package cudaext

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// Processes does not touch the context, so it works after a sticky fault.
func (d *gpu) Processes() ([]Process, error) {
	if d.closed.Load() {
		return nil, errClosed
	}
	library, err := loadNVML()
	if err != nil {
		return nil, err
	}
	device, err := library.device(d.info.UUID)
	if err != nil {
		return nil, err
	}
	compute, err := device.processes(library.computeProcesses)
	if err != nil {
		return nil, err
	}
	// Any other failure would leave a list that wrongly looks complete.
	graphics, err := device.processes(library.graphicsProcesses)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	clients, err := device.processes(library.mpsProcesses)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	compute = union(compute, clients)
	list := mergeProcesses(union(compute, graphics))
	if !pidsAreLocal(compute, list) {
		return list, nil
	}
	for i := range list {
		if p := &list[i]; p.PID != hiddenPID {
			p.Self = p.PID == os.Getpid()
			p.Name = programName(library.processName(p.PID))
		}
	}
	return list, nil
}

// hiddenPID is no process's PID, so entries that have it may be different processes.
const hiddenPID = 0

// union adds the entries of more that are not in list.
func union(list, more []nvmlProcessInfo) []nvmlProcessInfo {
	return slices.Concat(list, slices.DeleteFunc(more, func(info nvmlProcessInfo) bool { return slices.Contains(list, info) }))
}

// mergeProcesses lists each process once. An entry has all the memory of its
// process, so those of one process are not added up.
func mergeProcesses(infos []nvmlProcessInfo) []Process {
	var list []Process
	places := map[int]int{}
	for _, info := range infos {
		p := Process{PID: int(info.pid), Bytes: max(-1, info.bytes)}
		if i, ok := places[p.PID]; ok && p.PID != hiddenPID {
			list[i].Bytes = max(list[i].Bytes, p.Bytes)
			continue
		}
		places[p.PID] = len(list)
		list = append(list, p)
	}
	return list
}

// pidsAreLocal reports whether NVML's PIDs are those of this PID namespace.
func pidsAreLocal(compute []nvmlProcessInfo, all []Process) bool {
	// This process has a context, so it must be among the compute processes.
	if !slices.ContainsFunc(compute, func(info nvmlProcessInfo) bool { return int(info.pid) == os.Getpid() }) {
		return false
	}
	if !inPIDNamespace() {
		return true
	}
	// A process of the host may have our number by chance. Then our PID on the
	// host is listed too, and is most unlikely to exist here as well.
	return !slices.ContainsFunc(all, func(p Process) bool {
		_, err := os.Stat("/proc/" + strconv.Itoa(p.PID))
		return p.PID != hiddenPID && err != nil
	})
}

// hostPIDNamespace has the inode number that Linux fixes as PROC_PID_INIT_INO.
const hostPIDNamespace = "pid:[4026531836]"

// inPIDNamespace is a variable so that tests can play a container.
var inPIDNamespace = func() bool {
	if runtime.GOOS != "linux" {
		return false
	}
	namespace, err := os.Readlink("/proc/self/ns/pid")
	return err != nil || namespace != hostPIDNamespace
}

// programName drops the directory of a path, and keeps a title that a process gave itself.
func programName(name string) string {
	if filepath.IsAbs(name) {
		name = filepath.Base(name)
	}
	return strings.ToValidUTF8(name, "\uFFFD")
}
