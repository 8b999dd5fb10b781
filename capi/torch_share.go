//go:build cgo && linux

package capi

// Another process maps a tensor's pages through a file descriptor for each, and asks for them on a Unix socket.
// They are exported only then, since a model can have more pages than a process may have open files.
// python/cualloc_torch/_receiving.py is the other end. PyTorch keeps the tensor live, and so its pages in place.

// #include "internal.h"
import "C"

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/cualloc/cualloc/allocator"
	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/bridge"
	"github.com/cualloc/cualloc/internal/core/heap"
)

// pagesHandle names the pages under a buffer. The receiver sends it back for each, with Start at that page.
type pagesHandle struct {
	Socket, Secret     string
	Device             int
	Buffer, Start, End cudaext.Ptr
}

// pageReply comes with a descriptor, unless it has an error.
type pageReply struct {
	Size  int64
	Error string
}

// pageServer starts at the first call. Any user can connect to an abstract socket, so a request needs the secret.
var pageServer = sync.OnceValues(func() (pagesHandle, error) {
	server := pagesHandle{Socket: "cualloc-" + rand.Text(), Secret: rand.Text()}
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: "@" + server.Socket})
	if err != nil {
		return server, err
	}
	go func() {
		for {
			if conn, err := listener.AcceptUnix(); err == nil {
				go servePage(conn, server.Secret)
			} else {
				time.Sleep(100 * time.Millisecond) // for a descriptor to be closed
			}
		}
	}()
	return server, nil
})

//export cuallocGoTorchSharePages
func cuallocGoTorchSharePages(device C.int, ptr C.uintptr_t, text **C.char, offset *C.ptrdiff_t) {
	onBuffer(device, ptr, func(buf allocator.Buffer) error {
		first, err := pageAt(buf, buf.Ptr())
		if err != nil {
			return err
		}
		last, err := pageAt(buf, buf.Ptr()+cudaext.Ptr(buf.Len()-1))
		if err != nil {
			return err
		}
		handle, err := pageServer()
		if err != nil {
			return err
		}
		handle.Device, handle.Buffer, handle.Start, handle.End = int(device), buf.Ptr(), first.Start, last.Start+cudaext.Ptr(last.Size)
		encoded, err := json.Marshal(handle)
		if err == nil {
			*text, *offset = C.CString(string(encoded)), C.ptrdiff_t(buf.Ptr()-first.Start)
		}
		return err
	})
}

// pageAt finds a page by exporting it, so that the sender hears of a driver that cannot.
func pageAt(buf allocator.Buffer, at cudaext.Ptr) (heap.ExportedPage, error) {
	page, err := bridge.ExportPage(buf, at)
	if err != nil {
		return page, err
	}
	return page, page.File.Close()
}

// servePage answers one request. If it cannot, the receiver sees the connection close.
func servePage(conn *net.UnixConn, secret string) {
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	var request pagesHandle
	packet := make([]byte, 1024)
	n, err := conn.Read(packet)
	if err != nil || json.Unmarshal(packet[:n], &request) != nil || subtle.ConstantTimeCompare([]byte(request.Secret), []byte(secret)) != 1 {
		return
	}
	reply := func(r pageReply, rights []byte) {
		encoded, _ := json.Marshal(r)
		_, _, _ = conn.WriteMsgUnix(encoded, rights, nil)
	}
	page, err := request.export()
	if err != nil {
		reply(pageReply{Error: err.Error()}, nil)
		return
	}
	reply(pageReply{Size: page.Size}, syscall.UnixRights(int(page.File.Fd())))
	_ = page.File.Close()
}

func (h pagesHandle) export() (page heap.ExportedPage, err error) {
	s, err := find(key(h.Device))
	if s == nil {
		return page, errors.Join(err, fmt.Errorf("device %d is not in use", h.Device))
	}
	buf, err := s.allocator.Lookup(h.Buffer)
	if err != nil {
		return page, err
	}
	if page, err = bridge.ExportPage(buf, max(h.Start, buf.Ptr())); err == nil && page.Start != h.Start {
		err = errors.Join(errors.New("the tensor was freed"), page.File.Close())
	}
	return page, err
}
