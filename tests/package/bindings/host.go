// A Go host: goroutines fail at once, and each must read its own message. Then a block runs.
package main

// #include <stdlib.h>
// #include <moejit/checkpoint_reentrant.h>
import "C"

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"
)

const goroutines, calls = 64, 12500

// wrongMessages counts the failed calls whose message is another call's.
func wrongMessages(fail func(name *C.char, message *C.moejit_error_message) string) int64 {
	var wrong atomic.Int64
	var all sync.WaitGroup
	for index := range goroutines {
		all.Add(1)
		go func() {
			defer all.Done()
			name := fmt.Sprintf("no%dformat", index)
			text := C.CString(name)
			defer C.free(unsafe.Pointer(text))
			var message C.moejit_error_message
			for range calls {
				if !strings.Contains(fail(text, &message), name) {
					wrong.Add(1)
				}
			}
		}()
	}
	all.Wait()
	return wrong.Load()
}

func runBlock(folder string) float32 {
	var message C.moejit_error_message
	check := func(status C.moejit_status) {
		if status != C.MOEJIT_OK {
			log.Fatal(C.GoString(&message.text[0]))
		}
	}
	path := C.CString(folder)
	defer C.free(unsafe.Pointer(path))
	var checkpoint *C.moejit_checkpoint
	check(C.moejit_checkpoint_open_r(path, &checkpoint, &message))
	defer C.moejit_checkpoint_close(checkpoint)

	var block *C.moejit_block
	options := C.moejit_block_options{struct_size: C.sizeof_moejit_block_options, _type: C.MOEJIT_TYPE_F32}
	check(C.moejit_block_load_r(checkpoint, nil, &options, &block, &message))
	defer C.moejit_block_destroy(block)

	// With no context the block reads host memory, and Go must not move what a struct points to.
	input, output := &[128]float32{1, 2, 3}, &[128]float32{}
	var pinner runtime.Pinner
	pinner.Pin(input)
	pinner.Pin(output)
	defer pinner.Unpin()
	args := C.moejit_layer_args{struct_size: C.sizeof_moejit_layer_args, tokens: 1}
	args.input, args.output = unsafe.Pointer(input), unsafe.Pointer(output)
	check(C.moejit_block_run_r(block, &args, &message))
	return output[0]
}

func main() {
	byThread := wrongMessages(func(name *C.char, _ *C.moejit_error_message) string {
		C.moejit_format_parse(name, &C.moejit_format{})
		return C.GoString(C.moejit_last_error())
	})
	byTwin := wrongMessages(func(name *C.char, message *C.moejit_error_message) string {
		C.moejit_format_parse_r(name, &C.moejit_format{}, message)
		return C.GoString(&message.text[0])
	})
	fmt.Printf("Go: of %d messages, %d were wrong by moejit_last_error() and %d by the twin\n",
		goroutines*calls, byThread, byTwin)
	if first := fmt.Sprintf("%.3g", runBlock(os.Args[1])); byTwin != 0 || first != "0.00772" {
		log.Fatal("FAILED; the block's output[0] is ", first)
	}
}
