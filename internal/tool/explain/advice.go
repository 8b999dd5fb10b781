package explain

import (
	"fmt"
	"slices"

	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/units"
)

// The values of [Explanation.Framework], which is empty where a message does not tell.
const (
	pyTorch    = "PyTorch"
	tensorFlow = "TensorFlow"
	jax        = "JAX"
	cuPy       = "CuPy"
	cualloc    = "cualloc"
	llama      = "llama.cpp or Ollama"
	onnx       = "ONNX Runtime"
	rmm        = "RMM"
	vLLM       = "vLLM"
)

const (
	checkShape  = "Check the shape and element size behind this request: look for a wrong dimension or an unintended broadcast. If it is meant, split the work."
	refusedHost = "the host's memory ran out, not the GPU's"
	lessOnHost  = "Load less at once, or give the machine or its container more memory. No setting for the GPU will help."
)

// dialect is advice in one framework's terms.
type dialect struct {
	less      string // how to need less
	limit     string // how to be allowed more
	fragments string // empty where it depends on the version
	measure   string // how to find what a message does not tell
}

var dialects = map[string]dialect{
	pyTorch: {
		less:  "Use a smaller batch or lower precision, recompute activations with torch.utils.checkpoint, evaluate under torch.no_grad(), and keep no tensor of an earlier step (sum loss.item(), not loss).",
		limit: "Raise or remove the fraction given to torch.cuda.set_per_process_memory_fraction, which a library may have called.",
	},
	tensorFlow: {
		less:      "Use a smaller batch, input or model, or mixed precision.",
		limit:     "TensorFlow's limit is what was free when it started, unless memory_limit or per_process_gpu_memory_fraction lowers it. Run {smi} first, and stop what holds the device.",
		fragments: "From 2.5 on, try TF_GPU_ALLOCATOR=cuda_malloc_async. If memory growth is on, turn it off, so that the pool is one piece.",
	},
	jax: {
		less:      "Use a smaller batch, recompute with jax.checkpoint, or let jax.jit reuse its inputs with donate_argnums.",
		limit:     "JAX takes 75% of the device when it starts. If {smi} shows nothing else there, try XLA_PYTHON_CLIENT_MEM_FRACTION=0.95. If TensorFlow is in the process too, hide the GPU from it.",
		fragments: "Leave XLA_PYTHON_CLIENT_PREALLOCATE on, so that the pool is one piece. XLA_PYTHON_CLIENT_ALLOCATOR=platform keeps no pool, but is slow.",
		measure:   "Print jax.local_devices()[0].memory_stats() for the limit and what is in use.",
	},
	cuPy: {
		less:    "Work in smaller chunks or a smaller dtype, delete arrays that are no longer needed, and reuse others with out=.",
		limit:   "Raise or remove CUPY_GPU_MEMORY_LIMIT, or the limit given to the pool's set_limit().",
		measure: "Print cupy.cuda.runtime.memGetInfo() and cupy.get_default_memory_pool().used_bytes(), and run {smi} to see what others hold.",
	},
	cualloc: {
		less:      "Free some buffers, or use a smaller batch or model. With CUALLOC_CONF=record_stacks:all the message names the lines that hold the memory.",
		limit:     "The message's Limit line says which setting it is, and where it was set.",
		fragments: "To find a setting that gets through the whole run, record it with CUALLOC_CONF=trace_file:run.trace, and give that to cualloc tune.",
	},
	llama: {less: "Put fewer layers on the GPU (num_gpu in Ollama, -ngl in llama.cpp), or use a shorter context (num_ctx, -c), a smaller batch (num_batch, -ub) or a smaller quantization."},
	onnx:  {less: "Use a smaller batch or input, or a model in half precision."},
	rmm:   {less: "Work in smaller partitions, let cuDF spill with CUDF_SPILL=on, or use managed memory, which is slower."},
	vLLM:  {less: "Lower max_num_seqs, max_num_batched_tokens or max_model_len, set enforce_eager, or use a quantized model or a larger tensor_parallel_size."},
	"":    {less: "Use a smaller batch or model."},
}

// dialect is that of the framework, but a server's users change its options and not its code.
func (e *Explanation) dialect() dialect {
	d := dialects[e.Framework]
	if e.Framework == pyTorch && e.clues.has(byVLLM) {
		d.less = dialects[vLLM].less + " If the model had loaded, a lower gpu_memory_utilization leaves more room beside the KV cache."
	}
	return d
}

func (e *Explanation) advise() {
	d := e.dialect()
	var advice []string
	switch e.Cause {
	case oom.Oversized:
		advice = []string{checkShape}
	case oom.Limit:
		if e.Framework != cualloc && or(e.Free, 0) >= or(e.Requested, largest) {
			d.limit = fmt.Sprintf("The device has %s free, which only the limit forbids. %s", units.Format(*e.Free), d.limit)
		}
		advice = []string{d.limit, "Or stay within it. " + d.less}
	case oom.External:
		e.adviseOnOthers()
	case oom.Fragmentation:
		advice = []string{d.fragments}
	case oom.Exhausted:
		e.adviseOnShortfall()
		if e.Framework == cualloc && or(e.Pools, 0) > 0 {
			e.say("Graphs keep %s idle: close the pool of one that is no longer needed.", units.Format(*e.Pools))
		}
		advice = []string{d.less}
	default:
		if !e.unexplained {
			advice = []string{d.measure, "If the program's own data fills the device, it must need less. " + d.less}
		}
	}
	e.Advice = append(e.Advice, slices.DeleteFunc(advice, func(s string) bool { return s == "" })...)
}

// split returns what other processes hold, and what this one does beside its allocator.
func (e *Explanation) split() (elsewhere, inProcess int64, told bool) {
	for _, p := range e.Processes {
		if p.Self {
			inProcess, told = max(p.Bytes-or(e.Reserved, 0), 0), true
		} else {
			elsewhere += p.Bytes
		}
	}
	return elsewhere, inProcess, told
}

func (e *Explanation) adviseOnOthers() {
	const (
		// context is about the most that a CUDA context takes by itself.
		context = 1 * units.GiB
		library = "TensorFlow and JAX take most of a device unless TF_FORCE_GPU_ALLOW_GROWTH=true or XLA_PYTHON_CLIENT_PREALLOCATE=false is set."
	)
	outside := or(e.Outside, 0)
	elsewhere, inProcess, told := e.split()
	switch {
	case !told:
		e.say("Run {smi}. If another process holds the memory, stop it or choose another device with {visible}. If this one does, it is its context or another library: %s", library)
	case 2*inProcess >= outside && inProcess <= context:
		e.say("Most of that is this process's context on the device, which cannot be freed. %s", e.dialect().less)
	default:
		// Whoever holds a quarter of it is named.
		if 4*elsewhere >= outside {
			e.say("Other processes hold %s: stop them, or choose another device with {visible}.", units.Format(elsewhere))
		}
		if unlisted := outside - elsewhere - inProcess; 4*unlisted >= outside {
			e.say("Processes that the message does not list hold %s, perhaps in another container. Run {smi} on the host.", units.Format(unlisted))
		}
		if 4*inProcess >= outside {
			e.say("This process holds %s outside %s's allocator, in its context or another library. %s", units.Format(inProcess), e.Framework, library)
		}
	}
	if e.Limit != nil && e.Allocated != nil && *e.Allocated+or(e.Requested, 0) > *e.Limit {
		e.say("Even then the limit would forbid this request. %s", e.dialect().limit)
	}
}

func (e *Explanation) adviseOnShortfall() {
	if e.Shortfall == nil {
		return
	}
	e.note("It does not tell how much more the rest of the run needs.")
	if elsewhere, _, told := e.split(); told && elsewhere >= *e.Shortfall {
		e.say("Other processes hold %s, which is more than is missing: stop them if you can.", units.Format(elsewhere))
	}
}
