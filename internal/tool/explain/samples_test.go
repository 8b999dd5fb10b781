package explain

import "github.com/cualloc/cualloc/internal/oom"

const (
	oomError  = "CUDA out of memory. Tried to allocate "
	splitTail = " If reserved memory is >> allocated memory try setting max_split_size_mb to avoid fragmentation.  See documentation for Memory Management and PYTORCH_CUDA_ALLOC_CONF"
	pagesTail = " If reserved but unallocated memory is large try setting PYTORCH_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
	ownUse    = "Including non-PyTorch memory, this process has "
	bfc       = "2031-02-03 04:05:06.789012: W tensorflow/core/common_runtime/bfc_allocator.cc:479] "
	bfcHead   = bfc + "Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.50GiB (rounded to 1610612736)requested by op MatMul\n" +
		bfc + "InUse at 7f0000000000 of size 1280 next 1\n"
	tfShape = "ResourceExhaustedError: OOM when allocating tensor with shape[384,1024,1024] and type float on /job:localhost/replica:0/task:0/device:GPU:0 by allocator GPU_0_bfc [Op:MatMul]"
)

func sentences(request, total, free, middle, allocated, idle string) string {
	return "torch.OutOfMemoryError: " + oomError + request + ". GPU 1 has a total capacity of " + total + " of which " + free + " is free. " + middle +
		"Of the allocated memory " + allocated + " is allocated by PyTorch, and " + idle + " is reserved by PyTorch but unallocated." + pagesTail
}

func stats(limit, inUse string) string {
	return bfc + "Stats: \nLimit:        " + limit + "\nInUse:        " + inUse + "\nMaxInUse:     " + inUse + "\nNumAllocs:    77\n"
}

// sample is a message with made-up figures. says and omits are parts of the answer, between bars.
type sample struct {
	name, text  string
	cause       oom.Cause
	says, omits string
}

var samples = []sample{
	{"0.4", "THCudaCheck FAIL file=THCStorage.cu line=58 error=2 : out of memory\nRuntimeError: cuda runtime error (2) : out of memory at /pytorch/aten/src/THC/generic/THCStorage.cu:58", Unknown, "PyTorch 0.4|does not tell the size of the request", "ALLOC_CONF"},
	{"cached means idle", "RuntimeError: " + oomError + "1.50 GiB (GPU 0; 12.00 GiB total capacity; 8.00 GiB already allocated; 512.00 MiB free; 3.00 GiB cached)",
		oom.Fragmentation, "1.0 to 1.3|11.00 GiB reserved, 8.00 GiB allocated, 3.00 GiB idle|no setting", "ALLOC_CONF"},
	{"reserved includes allocated", oomError + "1.50 GiB (GPU 0; 12.00 GiB total capacity; 10.75 GiB already allocated; 512.00 MiB free; 11.00 GiB reserved in total by PyTorch)",
		oom.Exhausted, "1.4 to 2.0|256.00 MiB idle|768.00 MiB is missing", "ALLOC_CONF"},
	{"1.10 in pieces", oomError + "300.00 MiB (GPU 2; 16.00 GiB total capacity; 9.00 GiB already allocated; 100.00 MiB free; 15.00 GiB reserved in total by PyTorch)" + splitTail,
		oom.Fragmentation, "PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:256", "expandable"},
	{"allowed in brackets", oomError + "1.00 GiB (GPU 0; 24.00 GiB total capacity; 5.50 GiB already allocated; 17.50 GiB free; 6.00 GiB allowed; 5.75 GiB reserved in total by PyTorch)" + splitTail,
		oom.Limit, "limit of 6.00 GiB|set_per_process_memory_fraction", "memory_limit"},
	{"others in brackets", oomError + "20.00 MiB (GPU 0; 24.00 GiB total capacity; 1.00 GiB already allocated; 0 bytes free; 1.00 GiB reserved in total by PyTorch)",
		oom.External, "others hold 23.00 GiB|nvidia-smi|from 1 to 10 MiB", ""},
	{"2.1", oomError + "2.00 GiB. GPU 0 has a total capacty of 40.00 GiB of which 1.00 GiB is free. " + ownUse + "39.00 GiB memory in use. Of the allocated memory 30.00 GiB is allocated by PyTorch, and 8.50 GiB is reserved by PyTorch but unallocated." + splitTail,
		oom.Fragmentation, "PyTorch 2.1\n|PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True", ""},
	{"the variable is the message's", sentences("2.00 GiB", "40.00 GiB", "1.00 GiB", "", "30.00 GiB", "8.50 GiB"), oom.Fragmentation, "2.2 or later|Try PYTORCH_ALLOC_CONF=", "Need less"},
	{"nearly full", sentences("64.00 MiB", "40.00 GiB", "10.00 MiB", "", "39.25 GiB", "100.00 MiB"), oom.Fragmentation, "only 46.00 MiB to spare", ""},
	{"oversized", sentences("931.32 GiB", "40.00 GiB", "39.00 GiB", "", "512 bytes", "2.00 MiB"), oom.Oversized, "512 B allocated|shape", "ALLOC_CONF"},
	{"beyond counting", oomError + "more than 1EB memory.", oom.Oversized, "shape", ""},
	{"other processes", sentences("1.00 GiB", "80.00 GiB", "200.00 MiB", "Process 411 has 50.00 GiB memory in use. "+ownUse+"9.50 GiB memory in use. Process 412 has 20.25 GiB memory in use. ", "9.00 GiB", "10.00 MiB"),
		oom.External, "Other processes hold 70.25 GiB|411 holds 50.00 GiB", "TF_FORCE"},
	{"a library in a container", sentences("1.00 GiB", "80.00 GiB", "200.00 MiB", "Process 90210 has 79.75 GiB memory in use. ", "9.00 GiB", "10.00 MiB"),
		oom.External, "90210 is probably this one|outside PyTorch's allocator", "stop them"},
	{"alone in a container", sentences("4.00 GiB", "24.00 GiB", "1.00 GiB", "Process 90210 has 23.00 GiB memory in use. ", "22.00 GiB", "512.00 MiB"), oom.Exhausted, "2.50 GiB is missing", "stop them"},
	{"another container", sentences("1.00 GiB", "80.00 GiB", "200.00 MiB", ownUse+"9.50 GiB memory in use. ", "9.00 GiB", "10.00 MiB"), oom.External, "does not list hold 70.30 GiB", ""},
	{"allowed", sentences("1.00 GiB", "24.00 GiB", "11.50 GiB", ownUse+"12.50 GiB memory in use. 12.00 GiB allowed; ", "11.75 GiB", "10.00 MiB"), oom.Limit, "limit of 12.00 GiB", ""},
	{"cut short after the limit", oomError + "1.00 GiB. GPU 0 has a total capacity of 24.00 GiB of which 11.50 GiB is free. 12.00 GiB allowed; Of the allocated memory 11.75 GiB is al...", oom.Limit, "limit of 12.00 GiB", "idle"},
	{"2.3 cuts itself short", oomError + "112.00 MiB. GPU \x00", Unknown, "112.00 MiB|2.3", ""},
	{"a limit within rounding", sentences("2.00 MiB", "24.00 GiB", "11.50 GiB", "12.00 GiB allowed; ", "11.99 GiB", "12.50 KiB"), oom.Limit, "by a hair", ""},
	{"private pools", oomError + "1.00 GiB. GPU 0 has a total capacity of 24.00 GiB of which 512.00 MiB is free. Of the allocated memory 23.00 GiB is allocated by PyTorch, with 3.00 GiB allocated in private pools (e.g., CUDA Graphs), and 0 bytes is reserved by PyTorch but unallocated.",
		oom.Exhausted, "23.00 GiB reserved, 20.00 GiB allocated|fewer CUDA graphs", ""},
	{"spilled", sentences("1.00 GiB", "8.00 GiB", "0 bytes", ownUse+"17179869184.00 GiB memory in use. ", "14.00 GiB", "100.00 MiB"), oom.Exhausted, "spilled|0 B held by others", "Processes"},
	{"free covers it", sentences("100.00 MiB", "24.00 GiB", "12.00 GiB", "", "11.00 GiB", "30.00 MiB"), Unknown, "room for 12.00 GiB|does not tell why", "expandable"},
	{"contradiction", oomError + "1.50 GiB (GPU 0; 12.00 GiB total capacity; 1075 GiB already allocated; 512.00 MiB free; 11.00 GiB reserved in total by PyTorch)", Unknown, "contradict", ""},
	{"the async backend", "Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently allocated     : 7.00 GiB\nRequested               : 2.00 GiB\nDevice limit            : 8.00 GiB\nFree (according to CUDA): 0 bytes",
		oom.Exhausted, "1.00 GiB is missing", ""},

	{"TensorFlow full", bfcHead + stats("10737418240", "10200547328") + tfShape, oom.Exhausted, "TensorFlow\n|1.00 GiB is missing|does not tell the size of the device", "torch"},
	{"TensorFlow in pieces", bfcHead + stats("10737418240", "6442450944"), oom.Fragmentation, "4.00 GiB idle|TF_GPU_ALLOCATOR", "torch"},
	{"TensorFlow cannot grow", bfcHead + bfc + "Total bytes in pool: 2147483648 memory_limit_: 10737418240 available bytes: 8589934592 curr_region_allocation_bytes_: 4294967296\n" + stats("10737418240", "2000000000"), Unknown, "could not grow", ""},
	{"only a shape", tfShape, Unknown, "Request:   1.50 GiB|Limit and InUse", ""},
	{"not even a shape", "ResourceExhaustedError: failed to allocate memory [Op:Mul]", Unknown, "TensorFlow\n|Limit and InUse", ""},
	{"a vast shape", "OOM when allocating tensor with shape[1048576,1048576] and type half on /job:localhost", oom.Oversized, "2.00 TiB is more than any GPU", ""},
	{"TensorFlow's host", "OOM when allocating tensor with shape[1024,1024] and type double on /job:localhost/replica:0/task:0/device:CPU:0 by allocator cpu", Unknown, "host's memory|8.00 MiB", "nvidia-smi"},
	{"only a warning", bfc + "Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.25GiB with freed_by_count=0. The caller indicates that this is not a failure, but", Unknown, "only a warning", ""},
	{"JAX", "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 3221225472 bytes.", Unknown, "JAX\n|3.00 GiB|XLA_PYTHON_CLIENT_MEM_FRACTION", "TF_"},
	{"JAX's other words", "RESOURCE_EXHAUSTED: Failed to allocate request for 48.00MiB (50331648B) on device ordinal 0", Unknown, "JAX\n|48.00 MiB", ""},
	{"JAX in CuPy's words", "RESOURCE_EXHAUSTED: Out of memory allocating 50331648 bytes.", Unknown, "JAX\n|48.00 MiB", ""},
	{"CuPy", "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 1,073,741,824 bytes (allocated so far: 5,368,709,120 bytes).", Unknown, "CuPy\n|5.00 GiB reserved|memGetInfo", "GiB allocated"},
	{"CuPy's limit", "Out of memory allocating 1,073,741,824 bytes (allocated so far: 5,368,709,120 bytes, limit set to: 5,905,580,032 bytes).", oom.Limit, "5.50 GiB|CUPY_GPU_MEMORY_LIMIT", ""},
	{"below CuPy's limit", "Out of memory allocating 1,073,741,824 bytes (allocated so far: 512 bytes, limit set to: 5,905,580,032 bytes).", Unknown, "what was free", "CUPY_GPU"},
	{"old CuPy", "OutOfMemoryError: out of memory to allocate 1073741824 bytes (total 3221225472 bytes)", Unknown, "2.00 GiB reserved", ""},

	{"cualloc", "cualloc: out of memory (limit): 2.00 GiB more would pass the limit of 8.00 GiB.\nDevice:    24.00 GiB in all, 17.00 GiB free, 0 B held by others\n" +
		"Allocator: 7.00 GiB reserved: 7.00 GiB allocated, 0 B idle\nAdvice:    Set expandable_segments:True,memory_limit:11540MiB to make room for this request.",
		oom.Limit, "Request:   2.00 GiB|17.00 GiB free, 0 B held|7.00 GiB allocated|CUALLOC_CONF=expandable_segments:True,memory_limit:11540MiB", "torch"},
	{"a quota", `cualloc: out of memory (limit): 2.00 GiB more would pass the quota of scope "a", which uses 0 B of 1.00 GiB.`, oom.Limit, "SetLimit", "Limit line"},
	{"the host", "RuntimeError: [enforce fail at alloc_cpu.cpp:75] err == 0. DefaultCPUAllocator: can't allocate memory: you tried to allocate 4294967296 bytes.", Unknown, "host's memory|4.00 GiB", ""},
	{"the driver", "RuntimeError: CUDA error: out of memory", Unknown, "CUDA itself", ""},
}
