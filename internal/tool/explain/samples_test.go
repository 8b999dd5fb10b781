package explain

import (
	"strings"

	"github.com/cualloc/cualloc/internal/oom"
)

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

var pieces = sentences("2.00 GiB", "40.00 GiB", "1.00 GiB", "", "32.00 GiB", "6.50 GiB")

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
	{"the driver", "RuntimeError: CUDA error: out of memory", Unknown, "driver itself", ""},

	{"room beside idle memory", sentences("2.00 MiB", "96.00 GiB", "60.00 GiB", "", "30.00 GiB", "5.00 GiB"), Unknown, "room for 60.00 GiB", "smaller batch|expandable"},
	{"a limit with idle memory below it", sentences("20.00 MiB", "48.00 GiB", "41.50 GiB", "6.00 GiB allowed; ", "5.50 GiB", "500.00 MiB"), oom.Limit, "only the limit forbids", "expandable|cualloc_torch"},
	{"spilled with idle memory", sentences("200.00 MiB", "6.00 GiB", "0 bytes", "", "9.00 GiB", "1.00 GiB"), oom.Exhausted, "3.20 GiB is missing|spilled", "to spare"},
	{"others beside idle memory", sentences("1.00 GiB", "80.00 GiB", "200.00 MiB", "", "9.00 GiB", "4.00 GiB"), oom.External, "others hold", "expandable|cualloc_torch"},
	{"asleep", sentences("6.00 GiB", "48.00 GiB", "4.00 GiB", "Process 77 has 24.00 GiB memory in use. "+ownUse+"20.00 GiB memory in use. ", "50.00 GiB", "100.00 MiB"), oom.External, "asleep|Other processes hold 24.00 GiB", "spilled"},
	{"asleep in a container", sentences("6.00 GiB", "48.00 GiB", "4.00 GiB", "Process 77 has 44.00 GiB memory in use. ", "70.00 GiB", "1.00 GiB"), oom.Exhausted, "asleep|1.00 GiB is missing", "spilled|stop them"},
	{"asleep or spilled", sentences("6.00 GiB", "48.00 GiB", "4.00 GiB", "", "70.00 GiB", "1.00 GiB"), Unknown, "asleep", ""},
	{"cualloc would cure it", pieces, oom.Fragmentation, "python -m cualloc_torch", ""},
	{"pages are on", strings.Replace(pieces, pagesTail, " expandable_segments is enabled.", 1), oom.Fragmentation, "on already", "expandable_segments:True|cualloc_torch"},
	{"pages were set", "+ export PYTORCH_ALLOC_CONF=expandable_segments:True\n" + pieces, oom.Fragmentation, "on already", "expandable_segments:True"},
	{"pages are refused", "UserWarning: expandable_segments not supported on this platform\n" + pieces, oom.Fragmentation, "max_split_size_mb:512", "expandable_segments:True|cualloc_torch"},
	{"words cut out", oomError + "2.00 GiB. GPU 0 has a total capacity of 40.00 GiB of which 1.00 GiB is free. [...] 38.00 GiB is allocated by PyTorch, and 100.00 MiB is reserved by PyTorch but unallocated.", oom.Exhausted, "38.00 GiB allocated", ""},
	{"only the processes", oomError + "400.00 MiB. GPU 0 has a total capacity of 80.00 GiB of which 100.00 MiB is free. Process 5 has 40.00 GiB memory in use. Process 6 has 39.50 GiB memory in use.", oom.External, "hold 39.50 GiB or more", "smaller batch"},
	{"room by a hair", sentences("1.50 GiB", "8.00 GiB", "1.51 GiB", "", "5.50 GiB", "12.00 MiB"), oom.Exhausted, "by a hair", "expandable"},
	{"AMD", strings.Replace(sentences("1.00 GiB", "64.00 GiB", "0 bytes", "", "9.00 GiB", "10.00 MiB"), "CUDA", "HIP", 1), oom.External, "rocm-smi|HIP_VISIBLE_DEVICES", "nvidia|CUDA"},
	{"AMD in pieces", strings.Replace(pieces, "CUDA", "HIP", 1), oom.Fragmentation, "expandable", "cualloc_torch"},
	{"Intel", "XPU out of memory. Tried to allocate 5.00 GiB. GPU 0 has a total capacity of 12.00 GiB. Of the allocated memory 1.00 GiB is allocated by PyTorch, and 0 bytes is reserved by PyTorch but unallocated.", Unknown, "on XPU|xpu-smi", "nvidia|paste"},
	{"Intel full", "XPU out of memory. Tried to allocate 2.00 GiB (GPU 0; 12.00 GiB total capacity; 11.00 GiB already allocated; 11.50 GiB reserved in total by PyTorch)", oom.Exhausted, "1.00 GiB is missing", "nvidia"},
	{"Ascend", "NPU out of memory. Tried to allocate 4.00 GiB (NPU 0; 32.00 GiB total capacity; 22.00 GiB already allocated; 22.00 GiB current active; 1.00 GiB free; 30.00 GiB reserved in total by PyTorch)" + splitTail, oom.Fragmentation, "PYTORCH_NPU_ALLOC_CONF", "CUDA|cualloc_torch"},
	{"Apple", "MPS backend out of memory (MPS allocated: 7.50 GB, other allocations: 1.00 GB, max allowed: 9.00 GB). Tried to allocate 768.00 MB on private pool.", oom.Limit, "768.00 MiB|9.00 GiB|WATERMARK|1.00 GiB of other allocations is this process's", "nvidia|by others"},
	{"Apple with no request", "MPS backend out of memory (MPS allocated: 3.00 GiB, other allocations: 14.00 GiB, max allowed: 18.00 GiB).", Unknown, "could not get more|WATERMARK", "by others"},
	{"Metal", "ggml_metal_graph_compute: command buffer 1 failed\nerror: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)", Unknown, "Apple's GPU|-ngl", "nvidia"},
	{"DirectML", "Could not allocate tensor with 83886080 bytes. There is not enough GPU video memory available!", Unknown, "DirectML|80.00 MiB|Task Manager", "nvidia|host's"},
	{"DirectML in ONNX Runtime", `C:\onnxruntime\dml\DmlExecutionProvider\src\Allocator.cpp(90) Exception(2) tid(1a2c) 8007000E Not enough memory resources`, Unknown, "ONNX Runtime\n|DirectML", "nvidia"},
	{"DirectML in TensorFlow", "OOM when allocating tensor with shape[8,1024,1024] and type float on /job:localhost/replica:0/task:0/device:DML:0 by allocator DmlAllocator", Unknown, "32.00 MiB|Task Manager", "nvidia"},
	{"NVML in the error's way", `RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED at "/src/c10/cuda/CUDACachingAllocator.cpp":900`, Unknown, "probably ran out|MIG|smaller batch", ""},
	{"Apple's largest buffer", "RuntimeError: Invalid buffer size: 40.50 GB", oom.Oversized, "40.50 GiB|whatever is free|attention in slices|shape", "WATERMARK"},
	{"PyTorch's warning", "[W203 04:05:06.789 CUDACachingAllocator.cpp:3900] memory allocation failed with OOM on device 2 while trying to allocate 62914560 bytes (free: 1048576, total: 25769803776).", Unknown, "only a warning|PyTorch\n|60.00 MiB|24.00 GiB in all, 1.00 MiB free", "JAX"},
	{"its warning on pages", "expandable_segments: memory mapping failed with OOM on device 0 while trying to map 20971520 bytes (free: 3145728, total: 25769803776).", Unknown, "only a warning|20.00 MiB", ""},
	{"rejected beforehand", "CUDA out of memory. Allocation was preemptively rejected because it would exceed per_process_memory_fraction limit.", oom.Limit, "throw_on_cudamalloc_oom", ""},
	{"async with no figures", "torch.OutOfMemoryError: Allocation on device", Unknown, "cudaMallocAsync|prints no figures", "paste"},
	{"async with room", "Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently allocated : 2.00 GiB\nRequested : 30.00 MiB\nDevice limit : 8.00 GiB\nFree (according to CUDA): 5.00 GiB", Unknown, "room for 5.00 GiB", "smaller batch"},
	{"PyTorch in vLLM", "File \"/lib/vllm/v1/worker.py\"\n" + sentences("4.00 GiB", "24.00 GiB", "1.00 GiB", "", "22.00 GiB", "512.00 MiB"), oom.Exhausted, "max_num_seqs", "checkpoint"},
	{"XLA's warning", "Can't reduce memory use below 10.00GiB (10737418240 bytes) by rematerialization; only reduced to 25.00GiB (26843545600 bytes), down from 26.00GiB", Unknown, "JAX\n|25.00 GiB, where it had 10.00 GiB", ""},
	{"a TPU", "RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm. Used 20.50G of 15.50G hbm. Exceeded hbm capacity by 5.00G.", oom.Exhausted, "needs 20.50 GiB", "nvidia"},

	{"llama.cpp", "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 1536.00 MiB on device 1: cudaMalloc failed: out of memory\nalloc_tensor_range: failed to allocate CUDA1 buffer of size 1610612736\nllama_model_load: error loading model: unable to allocate CUDA1 buffer", Unknown, "Ollama\n|1.50 GiB|-ngl", "nvidia"},
	{"Ollama", "Error: llama runner process has terminated: cudaMalloc failed: out of memory", Unknown, "Ollama\n|num_gpu", ""},
	{"a buffer on either side", "error loading model: unable to allocate backend buffer", Unknown, "Ollama\n|on the GPU or on the host", "device refused"},
	{"a buffer whose side is told", "allocating 512.00 MiB on device 0: cudaMalloc failed: out of memory\nerror loading model: unable to allocate backend buffer", Unknown, "device refused|512.00 MiB", ""},
	{"Vulkan", "ggml_vulkan: Device memory allocation of size 536870912 failed.\nggml_vulkan: vk::Device::allocateMemory: ErrorOutOfDeviceMemory", Unknown, "512.00 MiB|-ngl", "nvidia"},
	{"llama.cpp on the CPU", "ggml_backend_cpu_buffer_type_alloc_buffer: failed to allocate buffer of size 8589934592\nllama_kv_cache_init: failed to allocate buffer for kv cache", Unknown, "host's memory|8.00 GiB", "-ngl"},
	{"Ollama's host", "Error: model requires more system memory (21.5 GiB) than is available (12.0 GiB)", Unknown, "host's memory|21.50 GiB|12.00 GiB available", "num_gpu"},
	{"llama.cpp's warning", "ggml_cuda_host_malloc: failed to allocate 640.00 MiB of pinned memory: out of memory", Unknown, "only a warning|640.00 MiB", "nvidia"},
	{"an arena's limit", "BFCArena::AllocateRawInternal(size_t, bool) Available memory of 0 is smaller than requested bytes of 67108864", oom.Limit, "ONNX Runtime\n|64.00 MiB|gpu_mem_limit", ""},
	{"an arena", "BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer of size 3221225472", Unknown, "ONNX Runtime\n|3.00 GiB", "gpu_mem_limit"},
	{"an arena and a wrong shape", "Failed to allocate memory for requested buffer of size 4611686018427387904", oom.Oversized, "shape", ""},
	{"RMM's pool", "std::bad_alloc: out_of_memory: RMM failure at:pool_memory_resource.hpp:200: Maximum pool size exceeded", Unknown, "RMM\n|maximum_pool_size", ""},
	{"RMM's maximum", "Maximum pool size exceeded (failed to allocate 2.000000 GiB): Not enough room to grow, current/max/try size = 15.000000 GiB, 16.000000 GiB, 2.000000 GiB", oom.Limit, "maximum of 16.00 GiB", ""},
	{"RMM's pool on a full device", "Maximum pool size exceeded (failed to allocate 2.000000 GiB): std::bad_alloc: out_of_memory: CUDA error (failed to allocate 2147483648 bytes) at: cuda_memory_resource.hpp:62: cudaErrorMemoryAllocation out of memory", Unknown, "2.00 GiB|could not grow", ""},
	{"RMM's adaptor", "RMM failure at: limiting_resource_adaptor.hpp:150: Exceeded memory limit (failed to allocate 96.000000 MiB)", oom.Limit, "96.00 MiB", ""},
	{"RMM without a pool", "std::bad_alloc: out_of_memory: CUDA error (failed to allocate 805306368 bytes) at: /src/rmm/mr/device/cuda_memory_resource.hpp:62: cudaErrorMemoryAllocation out of memory", Unknown, "RMM\n|768.00 MiB|CUDF_SPILL", ""},
	{"RMM's managed memory", "std::bad_alloc: out_of_memory: CUDA error (failed to allocate 805306368 bytes) at: rmm/managed_memory_resource.hpp:6: cudaErrorMemoryAllocation out of memory", Unknown, "refused managed memory|768.00 MiB", "use managed"},
	{"its older words", "MemoryError: std::bad_alloc: CUDA error at: managed_memory_resource.hpp:55: cudaErrorMemoryAllocation out of memory", Unknown, "RMM\n|refused managed memory", "use managed"},
	{"RMM in Spark", "Device store exhausted, unable to allocate 1073741824 bytes. Total RMM allocated is 8589934592 bytes.", Unknown, "1.00 GiB|8.00 GiB allocated|concurrentGpuTasks", "CUDF_SPILL"},
	{"vLLM starts", "Free memory on device cuda:1 (10.0/40.0 GiB) on startup is less than desired GPU memory utilization (0.85, 34.0 GiB).", oom.External, "others hold 30.00 GiB|gpu_memory_utilization to 0.25", ""},
	{"vLLM's cache", "To serve at least one request with the model's max seq len (65536), (8.00 GiB KV cache is needed, which is larger than the available KV cache memory (5.00 GiB). Based on the available memory, the estimated maximum model length is 40960. Try", oom.Exhausted, "leaves 5.00 GiB|max_model_len of 40960", ""},
	{"its cache in tokens", "The model's max seq len (32768) is larger than the maximum number of tokens that can be stored in KV cache (9984).", Unknown, "max_model_len of 9984", ""},
	{"no cache at all", "ValueError: No available memory for the cache blocks.", Unknown, "vLLM\n|Raise gpu_memory_utilization", ""},
	{"vLLM warms up", "CUDA out of memory occurred when warming up sampler with 512 dummy requests.", Unknown, "max_num_seqs", "paste"},

	{"pinned", "failed to alloc 268435456 bytes on host: CUDA_ERROR_OUT_OF_MEMORY: out of memory\ncould not allocate pinned host memory of size: 268435456", Unknown, "pinned host|256.00 MiB", "nvidia"},
	{"pinned by a loader", "    return data.pin_memory(device)\nRuntimeError: CUDA error: out of memory", Unknown, "pinned host memory ran out", "nvidia"},
	{"pinned by a call", "CUDA failure 2: out of memory ; GPU=0 ; expr=cudaMallocHost((void**)&p, size);", Unknown, "pinned host memory ran out", "nvidia"},
	{"NumPy", "MemoryError: Unable to allocate 128. GiB for an array with shape (131072, 131072)", Unknown, "host's memory|128.00 GiB", ""},
	{"the kernel", "Out of memory: Killed process 4242 (python) total-vm:9000000kB", Unknown, "host's memory", "nvidia"},
	{"the driver twice in one error", "torch.AcceleratorError: CUDA error: out of memory\nSearch for `cudaErrorMemoryAllocation' in the manual", Unknown, "PyTorch\n|driver itself", ""},
	{"the driver with a request", "failed to allocate 1.50G (1610612736 bytes) from device: CUDA_ERROR_OUT_OF_MEMORY: out of memory", Unknown, "1.50 GiB", ""},
	{"the driver in Triton", "RuntimeError: Triton Error [CUDA]: out of memory", Unknown, "driver itself", ""},
	{"the driver in Faiss", "Failed to cudaMalloc 134217728 bytes on device 0 (error 2 out of memory)", Unknown, "driver itself|128.00 MiB", ""},
	{"the driver in XGBoost", "std::bad_alloc: cudaErrorMemoryAllocation: out of memory\n- Free memory: 1048576\n- Requested memory: 6442450944", Unknown, "6.00 GiB", ""},
	{"the driver in TensorRT", "runtime.cpp (40) - Cuda Error in allocate: 2 (out of memory)", Unknown, "driver itself", ""},
	{"its newer words", "[buffer.cpp::resize::120] Error Code 2: OutOfMemory (no further information)", Unknown, "driver itself", ""},
	{"cuBLAS does not start", "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`", Unknown, "often for lack of memory|nvidia-smi|earlier fault", ""},
	{"cuDNN finds no algorithm", "RuntimeError: Unable to find a valid cuDNN algorithm to run convolution", Unknown, "often for lack of memory", ""},
	{"Intel's resources", "Native API returns: -5 (PI_ERROR_OUT_OF_RESOURCES)", Unknown, "often for lack of memory|xpu-smi", "nvidia"},
	{"a kernel's assertion", "Indexing.cu:900: select: block: [3,0,0], thread: [17,0,0] Assertion `index < size` failed.", Unknown, "did not run out", "smaller batch"},
	{"AMD's driver", "RuntimeError: HIP error: out of memory", Unknown, "rocm-smi", "nvidia"},
	{"an illegal access", "CUDA error: an illegal memory access was encountered\nCompile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.", Unknown, "did not run out|compute-sanitizer", "smaller batch"},
	{"an illegal access in RMM", "std::bad_alloc: CUDA error at: cuda_memory_resource.hpp:70: cudaErrorIllegalAddress an illegal memory access was encountered", Unknown, "did not run out", ""},
	{"an illegal instruction", "CUDA error: an illegal instruction was encountered", Unknown, "did not run out", "smaller batch"},
	{"TensorFlow on AMD", "failed to allocate 1.50G (1610612736 bytes) from device: HIP_ERROR_OutOfMemory", Unknown, "1.50 GiB|rocm-smi", "nvidia"},
	{"an error that is only a number", "failed to allocate 1.50G (1610612736 bytes) from device: hipError_t(1002)", Unknown, "1.50 GiB", "nvidia"},
	{"C++ on Windows", "RuntimeException: [ONNXRuntimeError] : 6 : RUNTIME_EXCEPTION : Status Message: bad allocation", Unknown, "memory ran out", "nvidia"},
	{"a loader's shared memory", "Bus error. It is possible that dataloader's workers are out of shared memory.", Unknown, "--shm-size", "nvidia"},
	{"a kernel's shared memory", "OutOfResources: out of resource: shared memory, Required: 147456, Hardware limit: 65536.", Unknown, "did not run out|num_stages", "smaller batch"},
	{"vLLM starts on a full device", "Free memory on device (0.25/40.0 GiB) on startup is less than desired GPU memory utilization (0.85, 34.0 GiB).", oom.External, "Stop what holds", "gpu_memory_utilization"},
	{"an unknown family", "Out of memory error on GPU 0. Cannot allocate 2.500000GB memory on GPU 0, 9.000000GB memory has been allocated", Unknown, "does not know|2.50 GiB", ""},
	{"cualloc under PyTorch", "CUDA out of memory. cualloc: out of memory (exhausted): 2.00 GiB does not fit beside the live buffers; 1.00 GiB is missing.\ncuMemAlloc_v2: CUDA_ERROR_OUT_OF_MEMORY (2)", oom.Exhausted, "cualloc\n", ""},
}
