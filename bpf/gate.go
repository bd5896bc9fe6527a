package bpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/agentd/agentd/bpf/obj"
)

// Gate names a container by its pid and mount namespaces, and its first process.
type Gate struct{ PIDs, Mounts, Init uint32 }

// Gates stop the processes that execute a program in a container, and are in no sandbox; see c/trace/gate.c.
type Gates struct {
	gates    *ebpf.Map
	arrivals *ringbuf.Reader
}

var gateOrder = []string{obj.GateProgOnEntryFirst, obj.GateProgOnEntrySpare, obj.GateProgOnEntrySpare}

// HadGates reports whether an earlier daemon has called [Kernel.OpenGates].
func (k *Kernel) HadGates() bool {
	_, err := os.Stat(filepath.Join(k.pins, obj.GateMapArrivals))
	return err == nil
}

// OpenGates attaches the programs, and calls arrive with each process that they stop, some of them several times.
func (k *Kernel) OpenGates(arrive func(at Gate, pid int)) (*Gates, error) {
	set := programSet{prefix: "gate-", version: obj.GateVersion(), attach: k.attachGates, detach: detachExecCheck}
	dir, err := k.attachSet(set)
	if err == nil {
		err = k.detachSet(set, dir)
	}
	if err != nil {
		return nil, fmt.Errorf("load the programs that hold a container's new processes: %w", err)
	}
	gates, gatesErr := ebpf.LoadPinnedMap(filepath.Join(k.pins, obj.GateMapGates), nil)
	ring, ringErr := ebpf.LoadPinnedMap(filepath.Join(k.pins, obj.GateMapArrivals), nil)
	if err := errors.Join(gatesErr, ringErr); err != nil {
		return nil, err
	}
	g := &Gates{gates: gates}
	if g.arrivals, err = ringbuf.NewReader(ring); err != nil {
		return nil, err
	}
	go g.read(arrive)
	return g, nil
}

func (k *Kernel) attachGates(dir string) error {
	spec, err := obj.LoadGate()
	if err != nil {
		return err
	}
	return k.attachToExecs(dir, spec, gateOrder)
}

func (g *Gates) read(arrive func(at Gate, pid int)) {
	for {
		record, err := g.arrivals.Read()
		if err != nil {
			return
		}
		var arrival struct {
			Gate Gate
			PID  uint32
		}
		if _, err := binary.Decode(record.RawSample, binary.NativeEndian, &arrival); err == nil {
			arrive(arrival.Gate, int(arrival.PID))
		}
	}
}

// Add puts a gate in force.
func (g *Gates) Add(gate Gate) error { return g.gates.Put(gate, true) }

// Remove lifts a gate, if it is in force.
func (g *Gates) Remove(gate Gate) error { return deleteAll(g.gates, []Gate{gate}) }

// All lists those in force.
func (g *Gates) All() (all []Gate, err error) {
	err = each(g.gates, func(gate Gate, _ bool) { all = append(all, gate) })
	return all, err
}

// Close leaves the processes that arrive from now on to the next daemon.
func (g *Gates) Close() error { return g.arrivals.Close() }

// PinnedGates lists the gates that a daemon has left in force.
func PinnedGates(pins string) ([]Gate, error) {
	file := filepath.Join(pins, obj.GateMapGates)
	if _, err := os.Stat(file); errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	gates, err := ebpf.LoadPinnedMap(file, nil)
	if err != nil {
		return nil, err
	}
	defer gates.Close()
	return (&Gates{gates: gates}).All()
}
