package history

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"sort"
)

// gitformat-pack(5) describes these files.
const (
	indexMagic  = "\xfftOc\x00\x00\x00\x02"
	fanOutSize  = 256 * 4
	indexHeader = len(indexMagic) + fanOutSize

	offsetDelta = 6
	hashDelta   = 7

	maxChain = 4095
	// maxKept bounds the bytes of the objects that a pack keeps, since the next is often a delta on one of them.
	maxKept = 1 << 20
)

// pack is a file of objects and its index, neither of which is read whole.
type pack struct {
	index, data *os.File
	// fanOut counts the objects whose first byte is at most each value.
	fanOut []byte

	kept     map[int64]object
	keptSize int
}

func openPack(name string) (*pack, error) {
	index, err := openRegular(name + ".idx")
	if err != nil {
		return nil, err
	}
	header := make([]byte, indexHeader)
	_, err = index.ReadAt(header, 0)
	fanOut, known := bytes.CutPrefix(header, []byte(indexMagic))
	if err != nil || !known {
		return nil, errors.Join(errDamaged, index.Close())
	}
	data, err := openRegular(name + ".pack")
	if err != nil {
		return nil, errors.Join(err, index.Close())
	}
	return &pack{index: index, data: data, fanOut: fanOut, kept: map[int64]object{}}, nil
}

func (p *pack) close() {
	p.index.Close()
	p.data.Close()
}

func (p *pack) countUpTo(first int) int {
	if first < 0 {
		return 0
	}
	return int(binary.BigEndian.Uint32(p.fanOut[4*first:]))
}

// fromIndex returns zeros where the index is too short.
func (p *pack) fromIndex(offset, size int) []byte {
	buf := make([]byte, size)
	_, _ = p.index.ReadAt(buf, int64(indexHeader+offset))
	return buf
}

// find returns where an object is.
func (p *pack) find(id ID) (offset int64, found bool) {
	first, end := p.countUpTo(int(id[0])-1), p.countUpTo(int(id[0]))
	at, found := sort.Find(max(end-first, 0), func(i int) int {
		return bytes.Compare([]byte(id), p.fromIndex((first+i)*len(id), len(id)))
	})
	if !found {
		return 0, false
	}
	const checksumSize, inWideTable = 4, 1 << 31
	count := p.countUpTo(255)
	offsets := count * (len(id) + checksumSize)
	narrow := binary.BigEndian.Uint32(p.fromIndex(offsets+4*(first+at), 4))
	if narrow&inWideTable == 0 {
		return int64(narrow), true
	}
	return int64(binary.BigEndian.Uint64(p.fromIndex(offsets+4*count+8*int(narrow&^inWideTable), 8))), true
}

// stored is an object as a pack has it.
type stored struct {
	object
	offset int64
	// base is where the object is that this one is a delta on.
	base int64
}

func (s stored) isDelta() bool { return s.kind == offsetDelta || s.kind == hashDelta }

func (p *pack) read(s *store, offset int64, idSize int) (object, error) {
	var deltas []stored
	size := 0
	o, known := p.kept[offset]
	for !known {
		entry, err := p.readStored(s, offset, idSize)
		size += len(entry.data)
		if err != nil || len(deltas) == maxChain || size > 2*maxObject {
			return object{}, errDamaged
		}
		if !entry.isDelta() {
			o = entry.object
			p.keep(offset, o)
			break
		}
		deltas = append(deltas, entry)
		offset = entry.base
		o, known = p.kept[offset]
	}
	for _, delta := range slices.Backward(deltas) {
		data, err := applyDelta(o.data, delta.data)
		size += len(data)
		if err != nil || size > 16*maxObject {
			return object{}, errDamaged
		}
		o.data = data
		p.keep(delta.offset, o)
	}
	return o, nil
}

func (p *pack) keep(offset int64, o object) {
	const overhead = 64
	if p.keptSize > maxKept {
		clear(p.kept)
		p.keptSize = 0
	}
	p.kept[offset] = o
	p.keptSize += cap(o.data) + overhead
}

func (p *pack) readStored(s *store, offset int64, idSize int) (entry stored, err error) {
	if offset <= 0 {
		return entry, errDamaged
	}
	in := &s.buffer
	in.Reset(io.NewSectionReader(p.data, offset, math.MaxInt64-offset))
	header, err := binary.ReadUvarint(in) // the rest of it is the size
	entry.kind, entry.offset = int(header>>4&7), offset
	if err != nil {
		return entry, err
	}
	switch entry.kind {
	case offsetDelta:
		var distance int64
		distance, err = readNumber(in)
		entry.base = offset - distance
	case hashDelta:
		id := make([]byte, idSize)
		_, err = io.ReadFull(in, id)
		entry.base, _ = p.find(ID(id)) // if it is missing, 0 fails next
	}
	if err == nil {
		entry.data, err = s.inflate()
	}
	return entry, err
}

// readNumber reads git's other kind of variable number, which has its high bits first.
func readNumber(in io.ByteReader) (int64, error) {
	number := int64(-1)
	for range 8 {
		b, err := in.ReadByte()
		number = (number+1)<<7 | int64(b&0x7f)
		if b&0x80 == 0 {
			return number, err
		}
	}
	return 0, errDamaged
}

func applyDelta(base, delta []byte) (result []byte, _ error) {
	in := bytes.NewBuffer(delta)
	for range 2 { // the two sizes
		if _, err := binary.ReadUvarint(in); err != nil {
			return nil, err
		}
	}
	for in.Len() > 0 && len(result) <= maxObject {
		op := in.Next(1)[0]
		if op&0x80 == 0 {
			result = append(result, in.Next(int(op))...)
			continue
		}
		var fields [8]byte
		for i := range 7 {
			if op&(1<<i) != 0 {
				fields[i], _ = in.ReadByte() // a delta that is cut short gives another hash
			}
		}
		start, size := int(binary.LittleEndian.Uint32(fields[:4])), int(binary.LittleEndian.Uint32(fields[4:]))
		if size == 0 {
			size = 1 << 16
		}
		if start+size > len(base) {
			return nil, errDamaged
		}
		result = append(result, base[start:start+size]...)
	}
	return result, nil
}
