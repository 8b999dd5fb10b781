// Package line is the vocabulary of a trace: one table that drives both writing and parsing.
// It is apart from the parser so that the allocator, which only writes, links no decoder.
//
// An event is a call that the program made. A hint is something that the device did, and
// comes before the event during which the allocator saw it.
//
// # Format 1
//
//	a ID BYTES STREAM   allocate; ID is unique among live allocations, and stream 0 is the default
//	f ID                free
//	r ID STREAM         record a use on another stream
//	e                   empty the cache
//	s                   end a step: the work of all streams is complete
//
// Numbers are decimal, or hexadecimal after 0x. A # starts a comment. Allocations may be live at the
// end. Any line ends, letter case and spacing will do, in UTF-8 or in UTF-16 with a byte-order mark.
// One bad line makes the whole trace invalid.
//
// # Format 2
//
// After the first line "# cualloc trace, format 2", the lines below are valid too. A newer format is
// refused. Pools and scopes share their numbers, which start at 1. The indented words are optional
// flags, which follow the numbers. A quoted text comes last. It is a Go string in which a space is
// written as \x20 and a # as \x23.
//
// The events:
//
//	a ID BYTES STREAM [SCOPE]          allocate in a scope or a pool
//	    try                            by TryAlloc
//	    wait                           by AllocWait
//	    also                           a further size of the AllocWait before it
//	    failed                         out of memory in the run; the next lines free it
//	ask BYTES STREAM [SCOPE]           a request that was refused or given up
//	    try, wait, also                as above
//	    quota                          a quota refused it
//	    pressure                       the pressure callbacks were about to be called
//	s marked                           MarkStep, which completes no work
//	growable ID BYTES STREAM [SCOPE]   an empty buffer that can grow to BYTES
//	resize ID BYTES                    resize it
//	    wait                           by ResizeWait, where that needed more pages
//	    failed, quota, pressure        as above
//	stream STREAM                      open a stream
//	    adopted                        it is another library's
//	    thread                         it is the per-thread stream
//	retire STREAM                      retire it
//	    lost                           its owner destroyed it, and the allocator noticed
//	    forgotten                      the same, unnoticed
//	pool POOL "LABEL"                  open a pool
//	    segments, pages                its policy, if that is not the allocator's
//	scope SCOPE OUTER "LABEL"          open a scope inside OUTER, which is 0 for none
//	close SCOPE                        close a pool, or a scope once it is empty
//	limit SCOPE BYTES                  set a scope's quota
//	escape ID                          Escape
//	trim BYTES                         Trim
//	set "SETTINGS"                     Configure; only settings that decide placement are allowed
//	capture POOL STREAM                begin a capture, which its first stream names
//	    also                           a further stream of the capture before it
//	end STREAM                         end it
//	    aborted                        it left no graph
//	sleep POOL                         Sleep
//	wake POOL                          Wake
//	    failed                         out of memory in the run
//	    denied                         it gave up
//
// The hints:
//
//	device BYTES "SETTINGS"     a recording starts; settings with no policy mean expandable_segments:False
//	cached BYTES                the cache at the start, which the recording leaves out
//	stop                        the recording ends
//	paged                       the allocator changed to pages
//	    earlier                 before the recording began, so a replay has pages from the start
//	done STREAM AGO [QUERIES]   the stream's work up to AGO events ago is complete, after so many more queries
//	waited                      the program waited for some work
//	at ADDRESS BYTES            what the driver handed out
//	outside BYTES               what others hold from now on
//	peak BYTES                  the run's peak of reserved bytes so far
//
// # Limits
//
//   - 1 GiB of text, after at most two layers of gzip
//   - 2^25 lines, each of up to 64 KiB
//   - 65,536 streams; in format 2, open at once
//   - scopes nested 1,024 deep
//   - 2^59 bytes in one allocation, and 2^63 - 1 in all live ones
package line
