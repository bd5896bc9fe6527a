package shipped

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/audit"
)

// record is an event, and its JSON on one line.
type record struct {
	event *audit.Event
	json  []byte
}

// export is a line of the Collector's file exporter, in OTLP's JSON.
type export struct {
	ResourceLogs []struct {
		Resource  struct{ Attributes []attribute }
		ScopeLogs []struct{ LogRecords []struct{ Body value } }
	}
}

type attribute struct {
	Key   string
	Value value
}

type value struct{ StringValue string }

var (
	errEncoding = errors.New("the line is not UTF-8; use the file as the receiver wrote it")
	errNoRecord = errors.New("the line is not one of agentd's records; " +
		"each line must be a whole JSON object, with no syslog header before it")
	errOCSF = errors.New("the record is in OCSF, which lacks fields that agentctl needs; ship with format: json")
)

// decodeLine returns the records of a line, also if a part of it is faulty.
func decodeLine(line []byte) ([]record, error) {
	if len(bytes.TrimSpace(line)) == 0 {
		return nil, nil
	}
	if !utf8.Valid(line) {
		return nil, errEncoding
	}
	r, err := decodeRecord(line)
	if err == nil {
		return []record{r}, nil
	}
	var batch export
	if json.Unmarshal(line, &batch) != nil || batch.ResourceLogs == nil {
		return nil, err
	}
	return batch.records()
}

// records leaves out those of other services, which may share the Collector.
func (x *export) records() (records []record, fault error) {
	for _, logs := range x.ResourceLogs {
		if !slices.Contains(logs.Resource.Attributes, attribute{"service.name", value{"agentd"}}) {
			continue
		}
		for _, scope := range logs.ScopeLogs {
			for _, entry := range scope.LogRecords {
				r, err := decodeRecord([]byte(entry.Body.StringValue))
				if err == nil {
					records = append(records, r)
				}
				fault = cmp.Or(fault, err)
			}
		}
	}
	return records, fault
}

func decodeRecord(line []byte) (record, error) {
	e, err := audit.Unmarshal(line)
	switch {
	case e.V > 1:
		return record{}, fmt.Errorf("the record's format is %d, and this agentctl reads 1; upgrade it", e.V)
	case e.V == 0 && bytes.Contains(line, []byte(`"class_uid":`)):
		return record{}, errOCSF
	case err != nil && e.V == 1:
		return record{}, fmt.Errorf("a field is not as agentd writes it: %w", err)
	case err != nil, e.V != 1, e.Seq == 0, e.Time.IsZero(), e.Kind == "":
		return record{}, errNoRecord
	}
	e.Count = max(e.Count, 1)
	var compact bytes.Buffer
	err = json.Compact(&compact, line)
	return record{e, compact.Bytes()}, err
}
