package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/helper"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/workspace/checkpoint"
)

// ExitsFD is the descriptor under which a checkpoint's process gets the kernel's list of exited processes.
const ExitsFD = helper.FirstFD

// sealPatience bounds the wait at a sandbox's end. agentctl compares the workspace itself if that was not enough.
const sealPatience = time.Minute

// takeCheckpoint starts the checkpoint's process, and returns once that has its copy of the workspace.
func (s *Sandbox) takeCheckpoint(about api.Changes, first *candidate) (warnings []string, err error) {
	job := checkpoint.Job{
		Changes: about, Earlier: s.m.Changes.Earlier(about), Cgroup: s.m.tree.Name(s.groups.all),
		CgroupID: s.groups.workID,
	}
	if pids, _ := s.groups.broker.Processes(); len(pids) > 0 {
		job.Broker = pids[0]
	}
	answers, err := s.startCheckpoint(job)
	if err != nil {
		return nil, fmt.Errorf("start the checkpoint's process: %w", err)
	}
	defer answers.Close()
	done := make(chan checkpoint.Taken, 1)
	go func() {
		var taken checkpoint.Taken
		if json.NewDecoder(answers).Decode(&taken) != nil {
			taken.Failure = "its process has died"
		}
		done <- taken
	}()
	taken := s.awaitCheckpoint(done, first)
	if taken.Failure != "" {
		const remedy = "have git ignore the large folders, or do without undo: give --checkpoint=false"
		failure := api.BadPolicy.Errorf("%s cannot be checkpointed: %s; %s", about.Workspace, taken.Failure, remedy)
		failure.Remedy = remedy
		return nil, failure
	}
	return taken.Warnings, nil
}

// awaitCheckpoint also gives up when the user has, as with Ctrl-C.
func (s *Sandbox) awaitCheckpoint(done <-chan checkpoint.Taken, first *candidate) checkpoint.Taken {
	late := time.After(api.MaxCheckpointTime)
	for checks := time.Tick(100 * time.Millisecond); first.Alive() && s.life.alive.Err() == nil; {
		select {
		case taken := <-done:
			return taken
		case <-late:
			return checkpoint.Taken{Failure: fmt.Sprintf("that takes more than %v", api.MaxCheckpointTime)}
		case <-checks:
		}
	}
	return checkpoint.Taken{Failure: "the command or agentd has ended meanwhile"}
}

func (s *Sandbox) startCheckpoint(job checkpoint.Job) (answers *os.File, err error) {
	if err := s.groups.checkpoint.Create(); err != nil {
		return nil, err
	}
	exits, err := s.m.kernel.OpenExits()
	if err != nil {
		return nil, err
	}
	defer exits.Close()
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	defer program.Close()
	answers, stdout, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdout.Close()
	cmd := &exec.Cmd{
		Args: []string{checkpoint.Name}, Env: []string{}, Stdout: stdout, ExtraFiles: []*os.File{exits, program},
	}
	stdin, err := helper.Start(program, string(s.groups.checkpoint), nil, cmd)
	if err == nil {
		err = errors.Join(json.NewEncoder(stdin).Encode(job), stdin.Close())
	}
	if err != nil {
		return nil, errors.Join(err, answers.Close())
	}
	return answers, nil
}

// sealCheckpoint returns when the checkpoint's process has stored what changed. An earlier daemon may have started it.
func (s *Sandbox) sealCheckpoint() {
	pids, _ := s.groups.checkpoint.Processes() // it may have died
	for _, pid := range pids {
		p, err := proc.Pin(pid)
		if err != nil {
			continue
		}
		if proc.Cgroup(pid) == s.m.tree.Name(s.groups.checkpoint) && p.Signal(checkpoint.EndSignal) == nil {
			late := time.AfterFunc(sealPatience, func() { p.Close() })
			p.Wait()
			late.Stop()
		}
		p.Close()
	}
}
