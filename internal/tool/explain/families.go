package explain

import (
	"regexp"
	"strings"
)

// field is something that a message may tell.
type field int

const (
	heading field = iota
	requested
	rounded // the request in exact bytes
	total
	free
	limit
	reserved
	reservedWithRequest
	growth // what a pool may still grow by
	allocated
	idle
	cached // idle, in the words of PyTorch 1.0 to 1.3
	pools
	peak
	outside
	process
	ownProcess
	shape
	spelling // of "capacity", in a message of sentences
	brackets
	variable
	splitHint
	vast
	allocatorName
	harmless
	fromXLA
	ownCause
	ownFix
	quota
	fields
)

// family is a set of phrases that make up one kind of message.
type family struct {
	// reach is the most text between two phrases of one message.
	reach   int
	phrases []phrase
	explain func(*message, *Explanation)
}

// phrase is a keyword of a [voice], and what must come before and after it.
type phrase struct {
	// order rises through a message, so a fall means that another has begun.
	order         int
	field         field
	before, after *regexp.Regexp
	keyword       string
	// weak says that other text has it too, so it makes no message by itself.
	weak bool
}

const (
	number = `\d[\d\n]*(?:[.,][\d\n]+)*`
	// size is the part of a pattern that captures one.
	size = `(` + number + `(?:bytes?|[kmgtpe]i?b|b))`
	// statistic is a bare count of bytes, and what a logger put before the next line.
	statistic = `(\d+),?(?:(?:[a-z]{3}|[\[(]).{0,120}?)??`
	// afterField is what comes before a size in PyTorch's brackets.
	afterField = `(?:[;(]|capacity,?|allocated,?|free,?|allowed,?)`
)

// at makes a phrase of a pattern with its keyword in «». SIZE stands for a size.
func at(order int, f field, pattern string) phrase {
	before, rest, _ := strings.Cut(strings.ReplaceAll(pattern, "SIZE", size), "«")
	keyword, after, _ := strings.Cut(rest, "»")
	p := phrase{order: order, field: f, keyword: keyword, after: regexp.MustCompile(`^(?:` + after + `)`)}
	if before != "" {
		p.before = regexp.MustCompile(`(?:` + before + `)$`)
	}
	return p
}

func weak(order int, f field, pattern string) phrase {
	p := at(order, f, pattern)
	p.weak = true
	return p
}

var families = []*family{
	{reach: 400, explain: explainPyTorch, phrases: []phrase{
		at(0, heading, `«cudaoutofmemory»`),
		at(0, heading, `«hipoutofmemory»`),
		weak(1, requested, `«triedtoallocate»SIZE`),
		weak(1, vast, `«triedtoallocatemorethan1eb»`),
		// 1.0 to 2.0
		weak(2, brackets, `«(gpu»\d*;`),
		at(3, total, `(?:[;(]|gpu\d+,)SIZE«totalcapacity»`),
		at(4, allocated, afterField+`SIZE«alreadyallocated»`),
		weak(5, free, afterField+`SIZE«free»`),
		weak(6, limit, afterField+`SIZE«allowed»[;,]?\d`),
		weak(7, cached, afterField+`SIZE«cached»`),
		at(7, reserved, afterField+`SIZE«reservedintotal»`),
		// From 2.1
		weak(2, spelling, `«hasatotalcapac»(i?ty)`),
		at(3, total, `«totalcapac»i?tyofSIZE`),
		weak(4, free, `«ofwhich»SIZEisfree`),
		weak(5, process, `«process»(\d[\d\n]*)hasSIZEmem`),
		weak(5, ownProcess, `«thisprocesshas»SIZEmem`),
		weak(6, limit, `(?:free|use)\.SIZE«allowed»(?:[;,]?o|;?$)`),
		at(7, allocated, `«allocatedmemory»SIZEisal`),
		weak(8, pools, `withSIZE«allocatedinprivatepools»`),
		at(9, idle, `andSIZE«isreservedbypytorch»`),
		weak(10, splitHint, `«settingmax_split_size_mb»`),
		weak(11, variable, `(?:setting|and)(pytorch_(?:cuda_|hip_)?)«alloc_conf»`),
	}},
	{reach: 200, explain: explainAsync, phrases: []phrase{
		at(0, heading, `«allocationondevice»\d*wouldexceed`),
		weak(1, allocated, `«currentlyallocated:»SIZE`),
		weak(2, requested, `«requested:»SIZE`),
		weak(3, total, `«devicelimit:»SIZE`),
		weak(4, free, `«free(accordingtocuda):»SIZE`),
		weak(5, limit, `«memoryfraction):»SIZE`),
	}},
	{reach: 8000, explain: explainOldPyTorch, phrases: []phrase{
		at(0, heading, `«error=2:outofmemory»`),
		at(1, heading, `«cudaruntimeerror(2):»outofmemory`),
	}},
	// TensorFlow and JAX share an allocator, which lists every chunk between the request and its figures.
	{reach: MaxBytes, explain: explainBFC, phrases: []phrase{
		weak(0, allocatorName, `allocator\((\w+)\)«ranoutofmemory»`),
		at(1, requested, `«ofmemorytryingtoallocate»SIZE`),
		weak(2, rounded, `b«(roundedto»([\d\n]+)\)`),
		weak(3, reserved, `«total_region_allocated_bytes_:»([\d\n]+)memory_limit`),
		weak(3, reserved, `«totalbytesinpool:»([\d\n]+)memory_limit`),
		weak(4, growth, `«availablebytes:»([\d\n]+)curr_`),
		at(5, limit, `«limit:»`+statistic+`inuse:`),
		weak(6, allocated, `(?:^|[^x])«inuse:»`+statistic+`maxinuse`),
		weak(7, peak, `«maxinuse:»`+statistic+`numallocs`),
		at(8, shape, `«oomwhenallocatingtensor»(?:with|of)shape\[([\d,\n]*)\](?:andtype([a-z\d]+?)(?:on/.{0,80}?byallocator(cpu|mklcpu|\w+_host)|on/|\[|$))?`),
		at(8, heading, `«failedtoallocatememory»\[(?:op:|\[)`),
		at(8, fromXLA, `«whiletryingtoallocate»SIZE`),
		at(8, fromXLA, `«failedtoallocaterequestfor»`+number+`[a-z]+\(SIZE\)`),
		at(8, fromXLA, `exhausted:«outofmemoryallocating»SIZE`),
		weak(9, harmless, `«thisisnotafailure»`),
	}},
	{reach: 100, explain: explainCuPy, phrases: []phrase{
		at(0, requested, `(?:^|[^:]|[^d]:)«outofmemoryallocating»SIZE`),
		at(0, requested, `«outofmemorytoallocate»SIZE`),
		at(1, reserved, `«allocatedsofar:»SIZE`),
		weak(1, reservedWithRequest, `«bytes(total»SIZE`),
		weak(2, limit, `«limitsetto»:?SIZE`),
	}},
	{reach: 8000, explain: explainOwn, phrases: []phrase{
		at(0, ownCause, `«outofmemory(»(oversized|limit|external|fragmentation|exhausted)\)`),
		weak(1, requested, `(?:oversized|limit|external|fragmentation|exhausted)«):»(?:thedriverrefused|thereismemoryfor|`+number+`[a-z]+isfree,butthedrivercouldnotprovide)?SIZE(?:ismore|morewould|doesnot|isneeded|is\d|inone|[.,])`),
		weak(2, limit, `«wouldpassthelimitof»SIZE`),
		weak(2, quota, `«wouldpassthequota»`),
		weak(3, total, `«device:»SIZEinall`),
		weak(4, free, `«inall,»SIZEfree`),
		weak(5, outside, `free,SIZE«heldbyothers»`),
		weak(6, reserved, `«allocator:»SIZEreserved`),
		weak(7, allocated, `«reserved:»SIZEallocated`),
		weak(8, idle, `«allocated,»SIZEidle`),
		weak(9, pools, `,SIZE«keptforgraphs»`),
		weak(10, ownFix, `(?:advice:|or|\.)«set»((?:,?[a-z_2]+:(?:true|false|auto|off|`+number+`(?:[kmgt]ib)?))+)(?:,[a-z]|to)`),
	}},
	{reach: 100, explain: explainHost, phrases: []phrase{
		at(0, heading, `«defaultcpuallocator:»(?:cant|notenough)`),
		at(0, heading, `«cualloc:outofpinnedhostmemory»`),
		weak(1, requested, `«youtriedtoallocate»SIZE`),
	}},
	{explain: explainDriver, phrases: []phrase{
		at(0, heading, `«cudaerror:outofmemory»`),
		at(0, heading, `«cuda_error_out_of_memory»`),
		at(0, heading, `«cudaerrormemoryallocation»:`),
		at(0, heading, `cu(?:blas|dnn)«_status_alloc_failed»`),
	}},
}
