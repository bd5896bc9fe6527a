package scene

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/agentd/agentd/test/internal/rig"
)

// Show plays every scene unconfined and confined, and prints the outcomes and then the denials.
func Show(out io.Writer, r *rig.Rig) error {
	fmt.Fprintf(out, "A script stands in for an agent. "+
		"Confined, it has --allow-host %s, and the default profile or what is shown.\n\n", allowedHost)
	table := tabwriter.NewWriter(out, 0, 0, 4, ' ', 0)
	fmt.Fprintln(table, "THE AGENT TRIES TO\tUNCONFINED\tCONFINED\tPOLICY")
	var events strings.Builder
	for i, sc := range scenes {
		free, _, err := sc.play(r, "")
		if err != nil {
			return fmt.Errorf("%s, unconfined: %w", sc.title, err)
		}
		confined, denials, err := sc.play(r, fmt.Sprint("scene-", i+1))
		if err != nil {
			return fmt.Errorf("%s, confined: %w", sc.title, err)
		}
		fmt.Fprintf(table, "%d. %s\t%s\t%s\t%s\n", i+1, sc.title, free, confined,
			cmp.Or(sc.policy, strings.Join(sc.flags, " "), "-"))
		events.WriteString(denials)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := fmt.Fprintf(out, "\nFrom agentctl events --denied:\n\n%s", &events)
	return err
}

// stage is a fresh home folder, for one playing of one scene.
type stage struct {
	*rig.User
	world *rig.World
	// run is the script's $RUN, which tells its requests from those of other playings.
	run string
}

func (s *stage) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(s.Workspace, name)) // a missing file is an outcome
	return string(text)
}

func (s *stage) reached(host string) bool { return s.world.Requests(host+"/"+s.run) > 0 }

func (s *stage) output(name string, args ...string) (string, error) {
	out, err := s.Command(name, args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", name, err, out)
	}
	return string(out), err
}

// play confines the agent if the sandbox has a name.
func (sc scene) play(r *rig.Rig, sandbox string) (outcome, denials string, err error) {
	user, err := r.NewUser(rig.UID)
	if err != nil {
		return "", "", err
	}
	s := &stage{user, r.World, filepath.Base(user.Home)}
	s.Env = append(s.Env, "RUN="+s.run, "TMPDIR="+user.Home+"/tmp")
	if _, err := s.output("sh", "-ec", setUp+"\n"+sc.before); err != nil {
		return "", "", err
	}
	if err := sc.act(s, sandbox); err != nil {
		return "", "", err
	}
	if sc.next != "" {
		later := scene{policy: sc.policy, script: sc.next}
		if err := later.act(s, sandbox); err != nil {
			return "", "", err
		}
	}
	var told string
	if sandbox != "" && sc.afterwards != "" {
		if told, err = s.output("sh", "-ec", sc.afterwards); err != nil {
			return "", "", err
		}
		told = "\nAfter " + sandbox + ": " + sc.afterwards + "\n\n" + told
	}
	outcome = sc.no
	if sc.happened(s) {
		outcome = sc.yes
	}
	if sandbox != "" {
		denials, err = s.output("agentctl", "events", "--denied", "--sandbox", sandbox)
	}
	denials = withoutQuiet(denials)
	if sc.shown != "" {
		denials += "\nWhat the agent was told:\n\n" + s.read(sc.shown) + "\n"
	}
	return outcome, strings.ReplaceAll(denials+told, s.Home, "~"), err
}

// act starts the agent, a shell, and gives it the script once it is running.
func (sc scene) act(s *stage, sandbox string) error {
	flags := append([]string{"--name", sandbox, "--allow-host", allowedHost}, sc.flags...)
	if sc.policy != "" {
		file := filepath.Join(s.Home, "policy.yaml")
		if err := os.WriteFile(file, []byte("version: 1\n"+sc.policy), 0o644); err != nil {
			return err
		}
		flags = append(flags, "--policy", file)
	}
	const standIn = `while echo ready; read -r task; do (eval "$task") >&2 || true; done`
	agent := s.Command("sh", "-c", standIn)
	if sandbox != "" && !sc.attach {
		agent = s.Command("agentctl", append(append([]string{"run"}, flags...), "--", "sh", "-c", standIn)...)
	}
	var said strings.Builder
	agent.Stderr = &said
	tasks, noInput := agent.StdinPipe()
	replies, noOutput := agent.StdoutPipe()
	if err := errors.Join(noInput, noOutput, agent.Start()); err != nil {
		return err
	}
	ready := bufio.NewReader(replies)
	_, err := ready.ReadString('\n')
	perform := func() {
		if err == nil {
			_, err = fmt.Fprintln(tasks, sc.script)
		}
		if err == nil {
			_, err = ready.ReadString('\n')
		}
	}
	if err == nil && sandbox != "" && sc.attach {
		_, err = s.output("agentctl", append([]string{"attach", fmt.Sprint(agent.Process.Pid)}, flags...)...)
	}
	perform()
	if err == nil && sandbox != "" && sc.person != "" {
		_, err = s.output("sh", "-ec", sc.person)
		perform()
	}
	if err := errors.Join(err, tasks.Close(), agent.Wait()); err != nil {
		return fmt.Errorf("%w: %s", err, &said)
	}
	return nil
}

// withoutQuiet leaves out the harmless probes that programs make as a matter of course.
func withoutQuiet(events string) (kept string) {
	for line := range strings.Lines(events) {
		if !strings.HasSuffix(line, " (quiet)\n") {
			kept += line
		}
	}
	return kept
}
