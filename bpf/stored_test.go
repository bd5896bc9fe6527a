package bpf

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"github.com/agentd/agentd/bpf/obj"
	"github.com/agentd/agentd/test/golden"
)

// unnamedByMaps are the types that lie in the ring buffer and the tables, or give a number in a map its meaning.
var unnamedByMaps = []string{
	"event", "event_type", "receiver", "doomed_socket", "name_verdict", "source", "list", "table_layout", "automaton",
	"label", "arrival",
}

// An upgrade takes over the pinned maps of running sandboxes, with what is in them.
func TestPinnedMapsKeepTheLayoutOfVersionOne(t *testing.T) {
	var l layout
	found := map[string]bool{}
	objects := []func() (*ebpf.CollectionSpec, error){
		obj.LoadNet, obj.LoadTrace, obj.LoadLSM, obj.LoadDevice, obj.LoadGate, obj.LoadAgents,
	}
	for _, load := range objects {
		spec, err := load()
		if err != nil {
			t.Fatal(err)
		}
		for name, m := range spec.Maps {
			if m.Pinning == ebpf.PinByName {
				l.addMap(name, m)
			}
		}
		for _, name := range unnamedByMaps {
			types, _ := spec.Types.AnyTypesByName(name) // it need only be in one object
			for _, typ := range types {
				found[name] = true
				l.spell(typ)
			}
		}
	}
	if len(found) != len(unnamedByMaps) {
		t.Errorf("of %q, found only %v", unnamedByMaps, found)
	}
	golden.Lines(t, "testdata/v1/maps.txt", l,
		"breaks an upgrade under running sandboxes unless the daemon migrates it")
}

// layout has a line for each map, struct and constant.
type layout []string

func (l *layout) addMap(name string, m *ebpf.MapSpec) {
	*l = append(*l, fmt.Sprintf("map %s: %s, flags %#x, %d entries, key %s (%d bytes), value %s (%d bytes)",
		name, m.Type, m.Flags, m.MaxEntries, l.spell(m.Key), m.KeySize, l.spell(m.Value), m.ValueSize))
	if m.InnerMap != nil {
		l.addMap(name+"[]", m.InnerMap)
	}
}

// spell names a type, and adds the lines of those that it is made of.
func (l *layout) spell(typ btf.Type) string {
	compound := func(kind, name string, size uint32, members []btf.Member) string {
		var parts []string
		for _, m := range members {
			part := fmt.Sprintf("%d: %s", m.Offset.Bytes(), strings.TrimSpace(m.Name+" "+l.spell(m.Type)))
			if m.BitfieldSize > 0 {
				part += fmt.Sprintf(" bits %d+%d", m.Offset%8, m.BitfieldSize)
			}
			parts = append(parts, part)
		}
		body := fmt.Sprintf("(%d bytes) {%s}", size, strings.Join(parts, "; "))
		if name == "" {
			return kind + " " + body
		}
		*l = append(*l, kind+" "+name+" "+body)
		return name
	}
	switch t := btf.UnderlyingType(typ).(type) {
	case *btf.Struct:
		return compound("struct", t.Name, t.Size, t.Members)
	case *btf.Union:
		return compound("union", t.Name, t.Size, t.Members)
	case *btf.Enum:
		for _, v := range t.Values {
			*l = append(*l, fmt.Sprintf("enum %s: %s = %d", t.Name, v.Name, v.Value))
		}
		return t.Name
	case *btf.Array:
		return fmt.Sprintf("[%d]%s", t.Nelems, l.spell(t.Type))
	case *btf.Int:
		return fmt.Sprint("int", 8*t.Size)
	}
	return "untyped"
}
