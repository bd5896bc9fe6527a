package broker

import (
	"os"

	"github.com/agentd/agentd/internal/helper"
)

// Program is the broker's file.
//
// Deprecated: use helper.OpenProgram and Start.
type Program struct{ file *os.File }

// OpenProgram finds it.
//
// Deprecated: use helper.OpenProgram.
func OpenProgram() (Program, error) {
	file, err := helper.OpenProgram(Name)
	return Program{file}, err
}

// File returns the open file.
func (p Program) File() *os.File { return p.file }

// Start starts a broker.
func (p Program) Start(dir, locks string, who Identity, own, work interface{ File(string) string }) (*Starting, error) {
	return Start(p.file, dir, locks, who, own.File(""), work.File(""))
}
