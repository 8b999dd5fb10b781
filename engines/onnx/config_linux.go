package onnx

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	ort "github.com/yalue/onnxruntime_go"

	"github.com/cualloc/cualloc/allocator"
)

// Config describes a session.
type Config struct {
	// The model is the file at Path, or Data. Set one of them.
	Path string
	Data []byte
	// Inputs and Outputs name the values of [Session.Run], in order.
	Inputs, Outputs []string

	// Scope gives the session's buffers their label, quota and pool. If it is nil they come
	// from the source itself. Closing either scope frees the weights, so destroy the session first.
	Scope *allocator.Scope
	// Stream is where the session works. With the zero value it gets a stream of its own.
	// Sessions and other work on one stream run in turn, and reuse each other's memory with
	// no call to the driver. Retire it only after the session is destroyed.
	Stream allocator.Stream

	// CUDA has options of the CUDA provider, such as "cudnn_conv_algo_search". Those that
	// choose a device, a stream, an arena or graph capture are refused.
	CUDA map[string]string
	// Configure, if not nil, may set other options. It must not append the CUDA provider.
	// Memory patterns stay off.
	Configure func(*ort.SessionOptions) error
}

// refusedOptions are the provider's options that would be ignored or do harm, and why.
var refusedOptions = map[string]string{
	"device_id":                   "the device is the allocator's",
	"user_compute_stream":         "set Config.Stream",
	"has_user_compute_stream":     "set Config.Stream",
	"use_ep_level_unified_stream": "set Config.Stream",
	"do_copy_in_default_stream":   "copies go on the session's stream",
	"gpu_mem_limit":               "set a limit on Config.Scope",
	"arena_extend_strategy":       "the session has no arena",
	"gpu_external_alloc":          "memory comes from the allocator",
	"gpu_external_free":           "memory comes from the allocator",
	"gpu_external_empty_cache":    "memory comes from the allocator",
	"enable_cuda_graph":           "a graph would go on using memory that the session has freed",
}

func (c Config) check() error {
	switch {
	case (c.Path == "") == (len(c.Data) == 0):
		return errors.New("set either Config.Path or Config.Data")
	case len(c.Inputs) == 0 || len(c.Outputs) == 0:
		return errors.New("set Config.Inputs and Config.Outputs")
	}
	for _, key := range slices.Sorted(maps.Keys(c.CUDA)) {
		if why, refused := refusedOptions[key]; refused {
			return fmt.Errorf("the CUDA option %s cannot be set: %s", key, why)
		}
	}
	return nil
}

// apply makes options use the environment's allocator, and the device and stream of m.
func (c Config) apply(options *ort.SessionOptions, m *memory) (err error) {
	if c.Configure != nil {
		if err := c.Configure(options); err != nil {
			return err
		}
	}
	// A pattern is one block for a whole run, from the second run of a shape on. The engine asks for
	// it on a stream of its own, which would fail, and a hit in the cache leaves little to save.
	if err := options.SetMemPattern(false); err != nil {
		return err
	}
	provider, err := ort.NewCUDAProviderOptions()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, provider.Destroy()) }()
	// Each update resets what it does not name, so there is one.
	values := map[string]string{
		"device_id":               strconv.Itoa(m.device.Info().Ordinal),
		"user_compute_stream":     strconv.FormatUint(uint64(m.stream.Handle()), 10),
		"has_user_compute_stream": "1", // without it the stream is ignored, with no error
	}
	maps.Copy(values, c.CUDA)
	if err := provider.Update(values); err != nil {
		return err
	}
	if err := options.AppendExecutionProviderCUDA(provider); err != nil {
		return err
	}
	return options.AddSessionConfigEntry("session.use_env_allocators", "1")
}

func (c Config) open(options *ort.SessionOptions) (*ort.DynamicAdvancedSession, error) {
	if c.Path != "" {
		return ort.NewDynamicAdvancedSession(c.Path, c.Inputs, c.Outputs, options)
	}
	return ort.NewDynamicAdvancedSessionWithONNXData(c.Data, c.Inputs, c.Outputs, options)
}
