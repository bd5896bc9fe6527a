package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"reflect"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/cli/userfile"
	"github.com/agentd/agentd/internal/enter/launch"
	"github.com/agentd/agentd/internal/text"
)

// InsideArgument makes agentctl the first command of an agent's sandbox. A descriptor and the agent's command follow.
const InsideArgument = "--become-agent"

// plan is what that command is handed.
type plan struct {
	Agent string
	Files []carried
}

// carried is a file of settings. Once the agent has saved it inside, the layer hides the user's own, so what they
// change outside has to be carried in.
type carried struct {
	// From is the user's file, and Path where the agent looks for it.
	From, Path string
	Outside    tree `json:"-"`
	// Text is Outside in the file's format.
	Text []byte
}

// Command returns the one that a sandbox starts with. It inherits the file, which the caller closes after the start.
func (s *Session) Command(agentctl string) (args []string, inherited *os.File, err error) {
	for i, file := range s.plan.Files {
		if s.plan.Files[i].Text, err = formatOf(file.Path).encode(file.Outside); err != nil {
			return nil, nil, fmt.Errorf("carry %s into the sandbox: %w", file.Path, err)
		}
	}
	fd, err := unix.MemfdCreate("settings", 0)
	if err != nil {
		return nil, nil, fmt.Errorf("carry the agent's settings into the sandbox: %w", err)
	}
	inherited = os.NewFile(uintptr(fd), "settings")
	if err := json.NewEncoder(inherited).Encode(s.plan); err != nil {
		return nil, nil, errors.Join(err, inherited.Close())
	}
	return append([]string{agentctl, InsideArgument, strconv.Itoa(fd)}, s.Args...), inherited, nil
}

// Main takes the arguments after [InsideArgument]. It returns only if the agent could not be started.
func Main(args []string) int {
	p, err := readPlan(args)
	if err != nil {
		complain("%s is for agentctl's own use: %v", InsideArgument, err)
		return launch.StatusNotConfined
	}
	program, err := exec.LookPath(args[1])
	if err != nil {
		complain("%s is not on the PATH, as far as the sandbox may read that; install it, or add --allow-read", args[1])
		return launch.StatusNotFound
	}
	for _, file := range p.Files {
		// Without a view the real files show, and are read-only.
		if err := file.bringIn(); err != nil && !errors.Is(err, fs.ErrPermission) {
			complain("the sandbox may not have your latest %s: %v", file.Path, err)
		}
	}
	if p.Agent == gemini.Name {
		adjustGemini(p.Files)
	}
	putOnPath()
	err = syscall.Exec(program, args[1:], os.Environ())
	complain("%s cannot be executed: %v", program, err)
	return launch.StatusNotExecutable
}

func complain(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "agentctl: "+text.Line(fmt.Sprintf(format, args...)))
}

func readPlan(args []string) (p plan, _ error) {
	if len(args) < 2 {
		return p, errors.New("it lacks its arguments")
	}
	fd, err := strconv.Atoi(args[0])
	if err != nil {
		return p, err
	}
	file := os.NewFile(uintptr(fd), "settings")
	defer file.Close()
	err = json.NewDecoder(io.NewSectionReader(file, 0, 1<<30)).Decode(&p)
	return p, err
}

// putOnPath has the hook found, however agentctl was called.
func putOnPath() {
	self, err := os.Executable()
	if _, missing := exec.LookPath("agentctl"); missing != nil && err == nil {
		_ = os.Setenv("PATH", os.Getenv("PATH")+":"+path.Dir(self)) // the name is valid
	}
}

// bringIn makes the changes that the file has had outside since the last start, and leaves the others.
func (c carried) bringIn() error {
	// What the policy denies must not get in this way. Nothing else runs in the sandbox yet.
	if _, err := userfile.Read(c.From); err != nil {
		return err
	}
	f := formatOf(c.Path)
	outside, err := f.decode(c.Text)
	if err != nil {
		return err
	}
	baseFile := c.Path + ".outside" + path.Ext(c.Path)
	// What cannot be read starts afresh.
	base, _ := readTree(baseFile)
	inside, _ := readTree(c.Path)
	if len(inside) == 0 {
		base = nil
	}
	if next := merged(inside, base, outside); len(next)+len(inside) > 0 && !reflect.DeepEqual(next, inside) {
		text, err := f.encode(next)
		if err == nil {
			err = userfile.Replace(c.Path, text)
		}
		if err != nil {
			return err
		}
	}
	if len(base)+len(outside) == 0 || reflect.DeepEqual(base, outside) {
		return nil
	}
	return userfile.Replace(baseFile, c.Text)
}
