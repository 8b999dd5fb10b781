package explain

import "github.com/cualloc/cualloc/internal/oom"

// family is a set of phrases that make up one kind of message, and what to say of it.
type family struct {
	phrases []phrase
	// reach is the most text between two phrases of one message.
	reach int
	// ordered says that the phrases come in their order. Otherwise a message ends where one comes again.
	ordered bool
	// quotes is how far before and after a message its words may be those of another family, such
	// as CUDA's error or PyTorch's heading. They are then part of it.
	quotes int
	// borrows says that the request, and whether it was for the host, are in the words of [wrappers] nearby.
	borrows bool
	// vague says that it counts only in a text with no other message.
	vague bool
	// doubtful says that the error has other causes too, so that any other error counts for more.
	doubtful bool

	// explain is for an allocator whose figures can tell several causes apart. The other families fill in the rest.
	explain func(*message, *Explanation)

	framework string // empty to take the one that the text mentions
	// The cause holds if the figures of need add up to more than that of have.
	// If it is stated, the words prove it, and the figures only tell how much is missing.
	cause  oom.Cause
	stated bool
	need   []field
	have   field
	// proven and cure are said if the cause holds, and summary and advice otherwise. A name in braces stands
	// for a figure, and a sentence whose figure is not told is left out.
	proven, summary     string
	cure, advice, notes []string
	warning             bool // the program goes on
	host                bool // the memory is not the GPU's
}

const (
	refusedPinned = "pinned host memory ran out, not the GPU's"
	vLLMShare     = "Raise gpu_memory_utilization if the device has more free."
	lessPinned    = "Pin less at once: use fewer or smaller prefetched batches, or turn pinning off. Or give the machine or its container more memory; Windows and WSL let only part of it be pinned."
)

// families has those with the figures of a whole allocator first. All patterns are in the spelling of a [voice].
var families = []*family{
	{reach: 400, ordered: true, explain: explainPyTorch, phrases: []phrase{
		at(0, backEnd, `(cuda|hip|xpu|npu|musa|mlu)«outofmemory»`),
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
		at(7, allocated, `(?:isfree|inuse|allowed)[.,;\[\]()]+SIZE«isallocatedbypytorch»`), // after words that were cut out
		weak(8, pools, `withSIZE«allocatedinprivatepools»`),
		at(9, idle, `andSIZE«isreservedbypytorch»`),
		weak(10, splitHint, `«settingmax_split_size_mb»`),
		weak(11, variable, `(?:setting|and)(pytorch_(?:cuda_|hip_)?)«alloc_conf»`),
	}},
	{reach: 200, ordered: true, quotes: 40, explain: explainAsync, phrases: []phrase{
		at(0, heading, `(?:^|[^y])«allocationondevice»`),
		weak(1, allocated, `«currentlyallocated:»SIZE`),
		weak(2, requested, `«requested:»SIZE`),
		weak(3, total, `«devicelimit:»SIZE`),
		weak(4, free, `«free(accordingtocuda):»SIZE`),
		weak(5, limit, `«memoryfraction):»SIZE`),
	}},
	{reach: 8000, ordered: true, quotes: 40, explain: explainOldPyTorch, phrases: []phrase{
		at(0, heading, `«error=2:outofmemory»`),
		at(1, heading, `«cudaruntimeerror(2):»outofmemory`),
	}},
	// TensorFlow and JAX share an allocator, which lists every chunk between the request and its figures.
	{reach: MaxBytes, ordered: true, explain: explainBFC, phrases: []phrase{
		weak(-2, room, `«reducememoryusebelow»NUMBER[a-z]+\(SIZE\)byremat`),
		at(-1, needed, `«rematerialization;onlyreducedto»SIZE`),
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
		at(8, fromXLA, `memory«whiletryingtoallocate»SIZE`),
		at(8, fromXLA, `«failedtoallocaterequestfor»`+number+`[a-z]+\(SIZE\)`),
		at(8, fromXLA, `exhausted:«outofmemoryallocating»SIZE`),
		weak(9, harmless, `«thisisnotafailure»`),
	}},
	{reach: 100, ordered: true, explain: explainCuPy, phrases: []phrase{
		at(0, requested, `(?:^|[^:]|[^d]:)«outofmemoryallocating»SIZE`),
		at(0, requested, `«outofmemorytoallocate»SIZE`),
		at(1, reserved, `«allocatedsofar:»SIZE`),
		weak(1, reservedWithRequest, `«bytes(total»SIZE`),
		weak(2, limit, `«limitsetto»:?SIZE`),
	}},
	{reach: 8000, ordered: true, quotes: 400, explain: explainOwn, phrases: []phrase{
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

	// PyTorch's warnings, and errors in other forms
	{
		framework: pyTorch, reach: 100, warning: true,
		phrases: []phrase{
			says(heading, `memory(?:allocation|mapping)«failedwithoom»`),
			adds(requested, `device\d*«whiletryingto»(?:allocate|map)SIZE`),
			adds(free, `«bytes(free:»NUMBER,total`),
			adds(total, `\d«,total:»NUMBER\)`),
		},
		summary: "this is only a warning: the driver refused memory, and PyTorch then releases its cache and tries again",
		advice:  []string{"If the program ended, look further on for the error. If it went on, many such warnings mean that the device is nearly full, which costs time."},
	},
	{
		framework: pyTorch, reach: 200, quotes: 100,
		phrases: []phrase{says(heading, `«preemptivelyreject»(?:edbecause|ingalloc)`), adds(requested, `«requested»(?:size)?[:=]?SIZE`)},
		cause:   oom.Limit, stated: true, proven: "the request would pass the limit of per_process_memory_fraction",
		cure: []string{"Raise per_process_memory_fraction, or turn off throw_on_cudamalloc_oom so that PyTorch first releases its cache.", "Or stay within it. {less}"},
	},
	{
		framework: pyTorch, reach: 150,
		phrases: []phrase{
			says(heading, `«mpsbackendoutofmemory»`),
			says(allocated, `«mpsallocated:»SIZE`),
			adds(unpooled, `«otherallocations:»SIZE`),
			adds(limit, `«maxallowed:»SIZE`),
			adds(requested, `«).triedtoallocate»SIZE`),
		},
		cause: oom.Limit, need: []field{allocated, unpooled, requested}, have: limit,
		proven:  "{request} more would pass the limit of {limit} that PyTorch keeps to on Apple's GPUs",
		summary: "PyTorch could not get more memory on Apple's GPU",
		notes:   []string{"The {unpooled} of other allocations is this process's too: Metal holds it outside PyTorch's allocator, and it counts towards the limit."},
		cure:    mpsCure, advice: mpsCure,
	},
	{
		framework: pyTorch, reach: 100,
		phrases: []phrase{
			says(requested, `«invalidbuffersize:»SIZE`),
			says(heading, `«cannotallocatememoryblockwithsizelargerthan»`),
			adds(requested, `gb!«triedtoallocate»SIZE`),
		},
		cause: oom.Oversized, stated: true, proven: "the request is more than the device allows in one buffer, whatever is free",
		cure: []string{"Use a smaller batch, image or sequence, or compute attention in slices. If the size is a surprise, look for a wrong shape or an unintended broadcast."},
	},
	{
		framework: pyTorch, doubtful: true,
		phrases: []phrase{says(heading, `«nvml_success==»(?s:.{0,250})cudacachingallocator`)},
		summary: "memory probably ran out: PyTorch asks NVML who holds the device as it writes that error, and NVML refused, as it does on MIG and Jetson",
		notes:   []string{"With expandable_segments on, PyTorch also asks NVML when memory is not short. Turn that off to tell the two apart."},
		advice:  []string{"{less}"},
	},

	{
		framework: jax, reach: 200, quotes: 40,
		phrases: []phrase{
			says(heading, `«outofmemoryinmemoryspacehbm»`),
			adds(needed, `«hbm.used»(`+number+`[kmgt])of`),
			adds(total, `\d[kmgt]of(`+number+`[kmgt])«hbm.exceeded»`),
		},
		cause: oom.Exhausted, need: []field{needed}, have: total,
		proven:  "the compiled program needs {needed}, and the device has {total}",
		summary: "the compiled program does not fit on the device",
		cure:    []string{"{less}"}, advice: []string{"{less}"},
	},

	// Ollama and llama.cpp
	{
		framework: llama, reach: 400, quotes: 200,
		phrases: []phrase{
			says(requested, `allocatingSIZE«ondevice»\d+:(?:cuda|hip)malloc`),
			says(requested, `«failedtoallocate»(?:cuda|rocm|vulkan|metal|mtl|sycl|musa|opencl|cpu)(?:\d*|_host)bufferofsizeLAST`),
			says(requested, `«devicememoryallocationofsize»NUMBERfailed`),
			says(requested, `«failedtoallocatebuffer,size=»SIZE`),
			says(requested, `alloc_buffer:«failedtoallocatebufferofsize»LAST`),
			says(requested, `«insufficientmemory(attemptedtoallocate»SIZE`),
			says(heading, `«unabletoallocate»(?:cuda|rocm|vulkan|metal|mtl|sycl|musa|opencl|cpu)(?:\d*|_host)buffer`),
			says(heading, `«failedtoallocatebufferfor»(?:the)?(?:kv|rs)cache`),
			says(heading, `«failedtoallocatecompute»(?:pp|tg)?buffers`),
			says(heading, `«maynothaveenoughavailablememorytorun»`),
			says(heading, `«memorylayoutcannotbeallocated»`),
			says(heading, `terminated:«cudamallocfailed»`),
			adds(onHost, `«toallocate»(?:cpu|[a-z]+_host)buffer`),
			adds(onHost, `«ggml_backend_cpu_buffer_type_alloc_buffer»`),
			adds(onHost, `«ggml_aligned_malloc»`),
		},
		summary: "the device refused a buffer for the model, its context or its computation",
		notes:   []string{"It does not tell what was free, or who held the rest."},
		advice:  []string{"{less}", "If another model or program holds the device, stop that first: ollama ps lists the models that are loaded."},
	},
	{
		framework: llama, borrows: true, phrases: []phrase{says(heading, `«unabletoallocatebackendbuffer»`)},
		summary: "a buffer for the model was refused, on the GPU or on the host",
		advice:  []string{"Use a smaller model or quantization. The log's earlier lines name the buffer: if it is the GPU's, put fewer layers there (num_gpu in Ollama, -ngl in llama.cpp)."},
	},
	{
		framework: llama, reach: 100,
		phrases: []phrase{
			adds(requested, `«devicememoryallocationofsize»NUMBERfailed`),
			says(heading, `«requestedbuffersizeexceedsdevice»`),
		},
		cause: oom.Oversized, stated: true, proven: "the request is more than the device allows in one buffer, whatever is free",
		cure: []string{"Use a smaller batch (num_batch in Ollama, -ub in llama.cpp) or a shorter context (num_ctx, -c), or turn on flash attention."},
	},
	{
		framework: llama, reach: 60, host: true,
		phrases: []phrase{
			says(heading, `«modelrequiresmoresystemmemory»`),
			says(heading, `«modelrequesttoolargeforsystem»`),
			adds(requested, `«systemmemory(»SIZE\)than`),
			adds(room, `«thanisavailable(»SIZE`),
			adds(requested, `«forsystemrequested=»SIZE`),
			adds(room, `b«available=»SIZE`),
		},
		summary: "the model needs more of the host's memory than is available",
		notes:   []string{"The host had {room} available."},
		advice:  []string{"Use a smaller model or quantization, or a shorter context (num_ctx). Or close other programs, or give the container or virtual machine more memory."},
	},
	{
		framework: llama, quotes: 100, warning: true, host: true,
		phrases: []phrase{says(requested, `failedtoallocateSIZE«ofpinnedmemory»`), says(heading, `ggml_vulkan:«failedtoallocatepinnedmemory»`)},
		summary: "this is only a warning: pinned host memory was refused, and ordinary memory serves instead, more slowly",
		advice:  []string{"If the program ended, look further on for the error. GGML_CUDA_NO_PINNED=1 stops it from asking CUDA for pinned memory."},
	},

	// ONNX Runtime
	{
		framework: onnx, reach: 100,
		phrases: []phrase{
			adds(room, `«availablememoryof»NUMBERissmaller`),
			says(requested, `«issmallerthanrequestedbytesof»LAST`),
			says(heading, `«smallerthanrequestedbytes»`),
		},
		cause: oom.Limit, stated: true, need: []field{requested}, have: room,
		proven:  "{request} is needed, and the arena's limit leaves only {room}",
		summary: "the arena's limit leaves too little for the request",
		notes:   []string{"It does not tell whether the device had room."},
		cure:    []string{onnxLimit, "Or stay within it. {less}"},
	},
	{
		framework: onnx, reach: 100, quotes: 100,
		phrases: []phrase{
			says(heading, `«failedtoallocatememoryforrequestedbuffer»`),
			adds(requested, `«requestedbufferofsize»LAST`),
		},
		summary: "the arena asked for more memory and was refused",
		notes:   []string{"It does not tell what was free, nor whether the arena was the GPU's or the host's."},
		advice:  []string{"{less}", "Each session has an arena of its own, so close those that are not needed, and see whether another process holds the device."},
	},

	// RMM
	{
		framework: rmm, reach: 300, quotes: 300,
		phrases: []phrase{
			says(heading, `«maximumpoolsizeexceeded»`),
			adds(requested, `«sizeexceeded(failedtoallocate»SIZE`),
			adds(reserved, `«current/max/trysize=»SIZE,`),
			adds(limit, `«max/trysize=»`+number+`[a-z]+,SIZE,`),
		},
		cause: oom.Limit, need: []field{reserved, requested}, have: limit,
		proven:  "{request} more would take the pool past its maximum of {limit}",
		summary: "the pool could not grow: either it had reached its maximum, or the device was full",
		cure:    []string{"Raise or remove maximum_pool_size, if the device has room.", "Or stay within it. {less}"},
		advice:  []string{"If maximum_pool_size is set and {smi} shows room, raise it.", "{less}"},
	},
	{
		framework: rmm, reach: 100, quotes: 300,
		phrases: []phrase{
			says(heading, `(?:rmm|limiting_resource).{0,45}«exceededmemorylimit»`),
			says(requested, `«memorylimit(failedtoallocate»SIZE`),
		},
		cause: oom.Limit, stated: true, proven: "the request would pass the limit of a limiting resource adaptor",
		cure: []string{"Raise the adaptor's allocation limit, if the device has room.", "Or stay within it. {less}"},
	},
	{
		framework: rmm, reach: 300, quotes: 300,
		phrases: []phrase{
			says(heading, `«out_of_memory:cudaerror»(?s:.{0,300})managed_memory_resource`),
			says(heading, `«managed_memory_resource.»[a-z]+:[\d\n]+:cudaerrormemoryallocation`),
			adds(requested, `«cudaerror(failedtoallocate»SIZE`),
		},
		summary: "the driver refused managed memory, which the host's memory backs as well as the GPU's",
		notes:   []string{"On Windows and WSL, managed memory cannot be counted on to exceed the GPU's."},
		advice:  []string{"Work in smaller partitions, or give the machine or its container more memory. With a pool, lower initial_pool_size."},
	},
	{
		framework: rmm, reach: 100,
		phrases: []phrase{says(requested, `«storeexhausted,unabletoallocate»SIZE`), adds(allocated, `«totalrmmallocatedis»SIZE`)},
		summary: "Spark's pool on the GPU refused the request, and nothing was left to spill",
		advice:  []string{"Lower spark.rapids.sql.concurrentGpuTasks or spark.rapids.sql.batchSizeBytes, or use more partitions."},
	},

	// vLLM
	{
		framework: vLLM, reach: 100,
		phrases: []phrase{
			adds(free, `«memoryondevice»(?:[a-z]+:\d+)?\(GIBS/`+number+`gib\)`),
			adds(total, `\d/SIZE«)onstartup»`),
			says(heading, `«lessthandesiredgpumemory»`),
			adds(requested, `«gpumemoryutilization(»[\d.\n]+,SIZE\)`),
		},
		cause: oom.External, need: []field{requested}, have: free,
		proven:  "vLLM wants {request} as it starts, and others hold {outside} of the device",
		summary: "less of the device was free than vLLM wants as it starts",
		cure:    []string{"Stop what holds the device, which may be an earlier vLLM.", "Or lower gpu_memory_utilization to {share} or less."},
		advice:  []string{"Stop what holds the device, or lower gpu_memory_utilization."},
	},
	{
		framework: vLLM, reach: 200,
		phrases: []phrase{
			adds(requested, `\(SIZE«kvcacheisneeded»`),
			says(heading, `«largerthantheavailablekvcache»`),
			adds(room, `«availablekvcachememory(»SIZE`),
			adds(tokens, `«estimatedmaximummodellengthis»([\d\n]+)\.`),
			says(heading, `«tokensthatcanbestoredinkvcache»`),
			adds(tokens, `«storedinkvcache(»([\d\n]+)\)`),
		},
		cause: oom.Exhausted, need: []field{requested}, have: room,
		proven:  "the longest sequence needs {request} of KV cache, and the model leaves {room} of vLLM's share of the device",
		summary: "the longest sequence does not fit in the KV cache that the model leaves room for",
		notes:   []string{"A max_model_len of {tokens} would fit."},
		cure:    kvCure, advice: kvCure,
	},
	{
		framework: vLLM, phrases: []phrase{says(heading, `«noavailablememoryforthecacheblocks»`)},
		summary: "the model and its activations leave none of vLLM's share of the device for the KV cache",
		advice:  []string{vLLMShare, "{less}"},
	},
	{
		framework: vLLM, quotes: 40, phrases: []phrase{says(heading, `«outofmemoryoccurredwhenwarmingup»`)},
		summary: "memory ran out as vLLM tried its largest batch before serving",
		advice:  []string{"Lower max_num_seqs, which sets the size of that batch, or lower gpu_memory_utilization to leave it more room."},
	},

	// The host
	{
		reach: 300, quotes: 200, host: true,
		phrases: []phrase{
			says(requested, `failedtoalloc(?:ate)?SIZE«onhost:»`),
			says(heading, `«notallocatepinnedhostmemory»`),
			adds(requested, `«pinnedhostmemoryofsize:»LAST`),
			says(heading, `«cualloc:outofpinnedhostmemory»`),
			adds(requested, `«hostmemory:noroomfor»SIZE`),
		},
		summary: refusedPinned, advice: []string{lessPinned},
	},
	{
		reach: 100, host: true,
		phrases: []phrase{
			says(heading, `«defaultcpuallocator:»(?:cant|notenough)`),
			adds(requested, `«youtriedtoallocate»SIZE`),
			says(requested, `unabletoallocate(`+number+`\.?[kmgtpe]ib)«foranarray»`),
			says(heading, `«outofmemory:kill»(?:ed)?process`),
			says(heading, `«oom-kill»(?::|event)`),
			says(heading, `«oomkilled»(?:$|[^:]|:[^f])`),
			says(heading, `«runtime:outofmemory»`),
			says(heading, `«]cannotallocatememory»`),
			says(heading, `«pagingfileistoosmall»`),
			says(heading, `«noderunninglowonmemory»`),
			says(heading, `«outofmemoryerror:javaheap»`),
		},
		summary: refusedHost, advice: []string{lessOnHost},
	},
	{
		framework: pyTorch, reach: 300, host: true,
		phrases: []phrase{says(heading, `workersare«outofsharedmemory»`), says(heading, `«insufficientsharedmemory(shm)»`)},
		summary: "a DataLoader's worker died, probably for lack of the host's shared memory and not the GPU's",
		advice:  []string{"Make /dev/shm larger (--shm-size in Docker), or lower num_workers or prefetch_factor."},
	},

	// The driver and the libraries beside it, in whatever words wrap their errors
	{
		reach: 300, borrows: true,
		phrases: []phrase{
			says(heading, `(?:cuda|cumem|hip|rocm)[a-z_]{0,24}(?:error|failure|failed|exception)(?:[^a-z]{0,12}|\d+at.{0,40}:)«outofmemory»`),
			says(heading, `\[(?:cuda|hip)«]:»(?:code:\d+,mess+age:)?outofmemory`),
			says(heading, `«cudasuccess(2vs.0)»`),
			says(heading, `«failedtocuda»(?:m|c|host)alloc`),
			says(heading, `«_error_out_of_»(?:device_)?memory`),
			says(heading, `(?:cuda|hip)«errormemoryallocation»`),
			says(heading, `(?:hip|vk::)«erroroutof»(?:device)?memory`),
			says(heading, `«_status_»(?:alloc_failed|internal_error_device_allocation_failed)`),
			says(heading, `«cufft_alloc_failed»`),
			says(heading, `«cudaruntime(outofmemory»`),
			says(heading, `«cudaerrorin»[a-z]{1,24}:2\(outofmemory`),
			says(heading, `«errorcode2:outofmemory»`),
		},
		summary: "the driver itself refused memory, and it does not say how full the device was",
		notes:   []string{"A context, a stream, a library's workspace and pinned host memory all fail like this."},
		advice: []string{
			"Run {smi}. If another process holds the device, stop it or choose another with {visible}.",
			"If this process holds it, it must leave room for what the driver and other libraries need. {less}",
		},
	},
	{
		reach: 400,
		phrases: []phrase{
			adds(requested, `«couldnotallocatetensorwith»SIZE`),
			says(heading, `«notenoughgpuvideomemory»`),
			says(heading, `«dmlexecutionprovider»(?s:.{0,300})8\n?0\n?0\n?7\n?0\n?0\n?0e`), // E_OUTOFMEMORY
		},
		summary: "Windows refused DirectML memory for the GPU, and it does not say how full the GPU was",
		advice:  []string{"{less}", "Close other programs that use the GPU. Task Manager shows its dedicated and shared memory, and who holds them."},
	},
	{
		phrases: []phrase{says(heading, `«commandbuffercallbackerroroutofmemory»`), says(heading, `«insufficientmemory(ioafcode8)»`)},
		summary: "Metal gave up a command on Apple's GPU for lack of memory, so its results are wrong",
		advice:  []string{"{less}", "Close other programs too, since the GPU shares the host's memory."},
	},
	{
		reach: 300, doubtful: true,
		phrases: []phrase{
			says(heading, `(?:blas|dnn|sparse|solver)«_status_not_initialized»`),
			says(heading, `«_error_out_of_resources»`),
			says(heading, `«unabletofindavalidcudnnalgorithm»`),
		},
		summary: "a GPU library could not start its work, which is often for lack of memory, but the message does not prove that",
		advice: []string{
			"Watch {smi} during a run. If the device is nearly full, stop what else holds it, or need less. {less}",
			"If it has room, look for an earlier fault, such as an index out of range, or for a library that does not match the driver.",
		},
	},
	{
		reach: 400, quotes: 100,
		phrases: []phrase{
			says(heading, `«illegalmemoryaccess»`),
			says(heading, `error_?«illegal»_?(?:address|instruction)`),
			says(heading, `«illegalinstructionwasencountered»`),
			says(heading, `«misalignedaddress»`),
			says(heading, `«device-sideasserttriggered»`),
			says(heading, `thread:\[[\d,\n]+«]assertion»`),
			says(heading, `«unspecifiedlaunchfailure»`),
			says(heading, `«memoryaccessfaultbygpu»`),
		},
		summary: "memory did not run out: a kernel made an illegal memory access or failed in another way, which no memory setting cures",
		advice: []string{
			"Look for an index out of range, a buffer used after its free, or a library built for another GPU. The process must start again, since every later call fails too.",
			"The error shows up at a later call than the one at fault. On CUDA, CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer finds that one.",
		},
	},
	{
		phrases: []phrase{says(heading, `«outofresource:sharedmemory»`)},
		summary: "the device's memory did not run out: a Triton kernel needs more shared memory than this GPU gives to one block",
		advice:  []string{"Lower the kernel's block sizes or num_stages, or use another kernel. Freeing memory will not help."},
	},

	// Any other
	{
		reach: 300, borrows: true, vague: true,
		phrases: []phrase{
			says(heading, `«outof»(?:gpu|device|video|host)?(?:memory|vram)`),
			says(heading, `«out_of_»(?:device_|host_)?memory`),
			says(heading, `«out-of-memory»`),
			says(heading, `«notenough»(?:gpu|device|video|free|cuda){0,2}(?:memory|vram)`),
			says(heading, `«insufficient»(?:gpu|device|video|free|cuda){0,2}(?:memory|vram)`),
			says(heading, `(?:failed|unable)«toallocate»(?:(?:gpu|device|cuda|enough)?memory|[a-z]{0,24}\d[\d.,\n]*(?:bytes|[kmgt](?:i?b|\(\d)))`),
			says(heading, `«attemptingtoallocate»\d+bytes`),
			says(heading, `memory.{0,30}«couldnotbeallocated»`),
			says(heading, `«memoryallocation»(?:of\d+bytes)?(?:failed|failure)`),
			says(heading, `«bad_alloc»`),
			says(heading, `«badallocation»`), // the same on Windows
		},
		summary: "memory ran out, in a message of a kind that cualloc does not know",
		notes:   []string{"Nothing in it tells cualloc what was free, or whether the memory was the GPU's or the host's."},
		advice:  []string{"Watch the memory of the GPU and of the host during a run. If another process holds it, stop that. If this one does, it must need less. {less}"},
	},
}

var mpsCure = []string{"{less}", "PYTORCH_MPS_HIGH_WATERMARK_RATIO moves the limit, and 0.0 removes it. The GPU shares the host's memory, so the machine may then swap or hang."}

var kvCure = []string{"Lower max_model_len, or halve the cache's need with kv_cache_dtype=fp8.", vLLMShare}

const onnxLimit = "Raise or remove gpu_mem_limit in the options of the execution provider, or max_mem in the arena's. arena_extend_strategy=kSameAsRequested makes the limit go further."

// wrappers are the words that any library may put around the driver's error.
var wrappers = []phrase{
	adds(requested, `(?:(?:failed|unable|tried|trying|attempted|attempting)to|(?:can|could)not|cant)[a-z]{0,8}«alloc»(?:ate|async)?(?:[a-z]{0,24}(?:of|size|with):?)?(?:`+number+`[kmgt]i?b?\()?SIZE`),
	adds(requested, `(?:while|when|error|failed|memory)[:,]?«allocating»SIZE`),
	adds(requested, `«allocation»(?:of|ofsize|request(?:of|for)?)SIZE`),
	adds(requested, `«requested»(?:size|amountofgpumemory)?[:=(]?SIZE`),
	adds(requested, `(?:failed|unable)toallocate[a-z]{0,24}«ofsize»:?LAST`),
	adds(requested, `«requestedmemory:»LAST`),
	adds(requested, `«allocationofsize»NUMBERfailed`),
	adds(onHost, `(?:cuda|hip|cumem)«hostalloc»`),
	adds(onHost, `(?:cuda|hip|cumem)«hostregister»`),
	adds(onHost, `«hiphostmalloc»`),
	adds(onHost, `(?:cudam|cumem)«allochost»`),
	adds(onHost, `«.pin_memory(»`),
	adds(onHost, `«pinned»_?(?:host_?)?(?:memory|alloc)`),
	adds(onHost, `«out_of_host_memory»`),
}
