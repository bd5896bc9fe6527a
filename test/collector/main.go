// Command collector is the OpenTelemetry Collector's own OTLP receiver, for the tests of the otlp
// sink. It hands each log record to the Collector's file exporter, or else prints it as a line of JSON.
// It is a module apart, to keep gRPC and the protobuf runtime out of the product.
//
//	collector RECEIVER [EXPORTER]
//
// Each is that component's section of a Collector's config, as JSON.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/open-telemetry/opentelemetry-collector-contrib/exporter/fileexporter"
	"go.opentelemetry.io/collector/client"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/exporter"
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

// configure reads and checks a section as the Collector does.
func configure(factory component.Factory, section string) (component.Config, error) {
	var settings map[string]any
	if err := json.Unmarshal([]byte(section), &settings); err != nil {
		return nil, err
	}
	config := factory.CreateDefaultConfig()
	if err := confmap.NewFromStringMap(settings).Unmarshal(config); err != nil {
		return nil, err
	}
	return config, confmap.Validate(config)
}

// startExporter leaves the exporter running until the process ends.
func startExporter(ctx context.Context, section string) (consumer.Logs, error) {
	if section == "" {
		return consumer.NewLogs(consume)
	}
	factory := fileexporter.NewFactory()
	config, err := configure(factory, section)
	if err != nil {
		return nil, err
	}
	settings := exporter.Settings{
		ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings(),
	}
	files, err := factory.CreateLogs(ctx, settings, config)
	if err != nil {
		return nil, err
	}
	return files, files.Start(ctx, componenttest.NewNopHost())
}

func run(receiverSection, exporterSection string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	factory := otlpreceiver.NewFactory()
	config, err := configure(factory, receiverSection)
	if err != nil {
		return err
	}
	next, err := startExporter(ctx, exporterSection)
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
	flag.Parse()
	if flag.NArg() < 1 || flag.NArg() > 2 {
		log.Fatal("usage: collector RECEIVER [EXPORTER]")
	}
	if err := run(flag.Arg(0), flag.Arg(1)); err != nil {
		log.Fatal(err)
	}
}
