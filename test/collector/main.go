// Command collector is the OpenTelemetry Collector's own OTLP receiver, for the tests of the otlp
// sink. It prints each log record that it takes as a line of JSON. It is a module apart, to keep gRPC
// and the protobuf runtime out of the product.
//
//	collector CONFIG
//
// CONFIG is the receiver's section of a Collector's config, as JSON.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"go.opentelemetry.io/collector/client"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

type row struct {
	Time                 time.Time
	Severity, Body       string
	Resource, Attributes map[string]any
	Authorization        []string
}

var output sync.Mutex

func consume(ctx context.Context, logs plog.Logs) error {
	output.Lock()
	defer output.Unlock()
	out := json.NewEncoder(os.Stdout)
	authorization := client.FromContext(ctx).Metadata.Get("Authorization")
	for _, resource := range logs.ResourceLogs().All() {
		for _, scope := range resource.ScopeLogs().All() {
			for _, r := range scope.LogRecords().All() {
				if err := out.Encode(row{r.Timestamp().AsTime(), r.SeverityNumber().String(), r.Body().Str(),
					resource.Resource().Attributes().AsRaw(), r.Attributes().AsRaw(), authorization}); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func run(section string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var settings map[string]any
	if err := json.Unmarshal([]byte(section), &settings); err != nil {
		return err
	}
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	if err := confmap.NewFromStringMap(settings).Unmarshal(config); err != nil {
		return err
	}
	next, err := consumer.NewLogs(consume)
	if err != nil {
		return err
	}
	receiver, err := factory.CreateLogs(ctx, receivertest.NewNopSettings(factory.Type()), config, next)
	if err != nil {
		return err
	}
	if err := receiver.Start(ctx, componenttest.NewNopHost()); err != nil {
		return err
	}
	<-ctx.Done()
	return receiver.Shutdown(context.Background())
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: collector CONFIG")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
