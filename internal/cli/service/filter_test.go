package service

import (
	"strings"
	"testing"
)

func TestOnlyStateIsPassedOn(t *testing.T) {
	for _, row := range []struct{ message, passed, withheld string }{
		{"READY=1\nSTATUS=At work\n", "READY=1\nSTATUS=At work", ""},
		{"RELOADING=1\nMONOTONIC_USEC=12", "RELOADING=1\nMONOTONIC_USEC=12", ""},
		{"STOPPING=1\nERRNO=2\nWATCHDOG=trigger", "STOPPING=1\nERRNO=2\nWATCHDOG=trigger", ""},
		{"MAINPID=1\nWATCHDOG=1\nFDSTORE=1\nNOTIFYACCESS=all", "WATCHDOG=1", "MAINPID FDSTORE NOTIFYACCESS"},
		{"WATCHDOG_USEC=0\nEXTEND_TIMEOUT_USEC=9", "", "WATCHDOG_USEC EXTEND_TIMEOUT_USEC"},
		{"STATUS=a\rMAINPID=1\x00FDSTORE=1", "STATUS=a", "MAINPID FDSTORE"},
		{"STATUS=\x1b[2J", `STATUS=\x1b[2J`, ""},
		{"ERRNO=2 MAINPID=1", "", "ERRNO"},
		{"BARRIER=1", "", ""},
	} {
		passed, withheld := filter(row.message)
		if passed != row.passed || strings.Join(withheld, " ") != row.withheld {
			t.Errorf("of %q, %q was passed on and %q withheld", row.message, passed, withheld)
		}
	}
}
