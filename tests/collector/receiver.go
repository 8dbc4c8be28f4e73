// The OpenTelemetry Collector's own OTLP receiver, on the address in its argument.
// It prints each export that it accepts as one line of protobuf in hex. It refuses the first, as a busy collector would.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	var exports atomic.Int64
	printer := must(consumer.NewTraces(func(_ context.Context, traces ptrace.Traces) error {
		if exports.Add(1) == 1 {
			return errors.New("busy")
		}
		fmt.Printf("%x\n", must((&ptrace.ProtoMarshaler{}).MarshalTraces(traces)))
		return nil
	}))
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	must(0, confmap.NewFromStringMap(map[string]any{"protocols::http::endpoint": os.Args[1]}).Unmarshal(config))
	ctx := context.Background()
	receiver := must(factory.CreateTraces(ctx, receivertest.NewNopSettings(factory.Type()), config, printer))
	must(0, receiver.Start(ctx, componenttest.NewNopHost()))
	fmt.Fprintln(os.Stderr, "ready")
	select {}
}
