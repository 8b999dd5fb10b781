package explain

import (
	"bytes"
	"strings"
)

// clues is a set of things that a text gives away outside its messages, such as in a traceback.
type clues uint

const (
	byJAX clues = 1 << iota
	byTensorFlow
	byVLLM
	byLlama
	byONNX
	byRMM
	byPyTorch
	byCuPy
	onAMD
	onIntel
	onAscend
	onVulkan
	onDirectML
	pagesOn      // PyTorch's expandable_segments
	pagesRefused // by the platform
	splitsOn     // PyTorch's max_split_size_mb
)

func (c clues) has(clue clues) bool { return c&clue != 0 }

// giveaways are in the spelling of a [voice].
var giveaways = map[clues][]string{
	byJAX:        {"jaxlib", "jaxruntimeerror", "xlaruntimeerror", "/jax/"},
	byTensorFlow: {"resourceexhaustederror", "tensorflow.python"},
	byVLLM:       {"/vllm/", "gpu_memory_utilization", "gpu-memory-utilization"},
	byLlama:      {"ggml", "llamarunner", "ollama"},
	byONNX:       {"onnxruntime", ";expr=cuda"},
	byRMM:        {"/rmm/", "rmm::", "rmmfailure", "rmm_error", "bad_alloc:out_of_memory"},
	byPyTorch:    {"/torch/", "torch.", "torch_use_cuda_dsa"},
	byCuPy:       {"cupy_backends", "cupy.cuda"},
	onAMD:        {"hipoutofmemory", "hiperror", "hip_error_", "rocm_driver.cc", "miopenstatus", "hipmalloc", "hipgraphs", "hipfailure", "hipblas_status", "rocmerror", "rocm_error", "rocmdevices", "rocm0", "library=rocm", "amdgpuissupported", "pytorch_hip_alloc_conf", "hipcachingallocator", "faultbygpunode"},
	onIntel:      {"xpuoutofmemory", "ur_result_error", "pi_error_", "currentplatformcannotallocate", "ze_result_error"},
	onAscend:     {"npuoutofmemory"},
	onVulkan:     {"vk::", "vk_error", "ggml_vulkan"},
	onDirectML:   {"dmlexecutionprovider", "dmlallocator", "device:dml", "torch_directml"},
	pagesOn:      {"expandable_segmentsisenabled", "expandable_segmentsisalready", "expandable_segments:memorymapping", "expandable_segments:true"},
	pagesRefused: {"expandable_segmentsnotsupported"},
	splitsOn:     {"max_split_size_mb:"},
}

func cluesIn(voices []*voice) (found clues) {
	for clue, words := range giveaways {
		for _, word := range words {
			for _, v := range voices {
				if !found.has(clue) && mentions(v.text, []byte(word), strings.HasSuffix(word, ":true") || clue == splitsOn) {
					found |= clue
				}
			}
		}
	}
	return found
}

// mentions reports whether the text has the word. A setting counts only as a variable's value, and not
// where a message recommends it.
func mentions(text, word []byte, isSetting bool) bool {
	for from := 0; ; {
		skipped := bytes.Index(text[from:], word)
		if skipped < 0 || !isSetting {
			return skipped >= 0
		}
		start := from + skipped
		from = start + len(word)
		before, after := text[max(start-lookBehind, 0):start], text[from:]
		recommended := bytes.Contains(before, []byte("trysetting")) || bytes.Contains(before, []byte("trypytorch")) || bytes.HasPrefix(after, []byte("toavoid"))
		if bytes.Contains(before, []byte("alloc_conf")) && !recommended {
			return true
		}
	}
}

// framework returns the outermost library that the text mentions, or "".
func (c clues) framework() string {
	for _, by := range []struct {
		clue clues
		name string
	}{{byVLLM, vLLM}, {byLlama, llama}, {byONNX, onnx}, {byRMM, rmm}, {byJAX, jax}, {byTensorFlow, tensorFlow}, {byCuPy, cuPy}, {byPyTorch, pyTorch}} {
		if c.has(by.clue) {
			return by.name
		}
	}
	return ""
}

// vendor has the command that shows who holds a device, and the variable that chooses one.
type vendor struct{ smi, visible string }

var nvidia = vendor{"nvidia-smi", "CUDA_VISIBLE_DEVICES"}

func (c clues) vendor() vendor {
	switch {
	case c.has(onAMD):
		return vendor{"amd-smi or rocm-smi", "HIP_VISIBLE_DEVICES"}
	case c.has(onIntel):
		return vendor{"xpu-smi", "ZE_AFFINITY_MASK"}
	case c.has(onAscend):
		return vendor{"npu-smi info", "ASCEND_RT_VISIBLE_DEVICES"}
	case c.has(onVulkan):
		return vendor{"your GPU's monitor", "the program's options"}
	case c.has(onDirectML):
		return vendor{"Task Manager", "the program's options"}
	}
	return nvidia
}

// speakOfVendor fills in {smi} and {visible} in the advice.
func (e *Explanation) speakOfVendor() {
	v := e.clues.vendor()
	for i, advice := range e.Advice {
		e.Advice[i] = strings.ReplaceAll(strings.ReplaceAll(advice, "{smi}", v.smi), "{visible}", v.visible)
	}
}
