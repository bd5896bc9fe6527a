package broker

import "golang.org/x/sys/unix"

// settings are what each new file depends on. Reading them from /proc takes as long as making the file,
// so they are kept, and the rare calls that change them are trapped. Only an outsider can change a limit
// unseen; deliver copes with that.
type settings struct {
	umask     int
	openFiles uint64
	// epoch is one more than the task cache's when they were read, or 0 if they must be read again.
	epoch uint64
}

// expectChange notes that the caller is about to change a setting. The kernel does that some time after the
// answer, and only the thread's next trap shows that it has. Until then its process's settings are not kept.
func (c *call) expectChange() {
	c.tasks.epoch.Add(1)
	if t, err := c.identify(); err == nil {
		t.changing = true
	}
}

func (c *call) changeSetting() (int, error) {
	c.expectChange()
	return 0, errContinue
}

func (c *call) settings() (settings, error) {
	t, err := c.identify()
	if err != nil {
		return settings{}, err
	}
	epoch := c.tasks.epoch.Load() + 1
	if t.settings.epoch == epoch {
		return t.settings, nil
	}
	if c.tasks.changing(t.pid) {
		epoch = 0
	}
	status, err := t.readStatus(c.buf[:])
	if err != nil || status.Text("Umask") == "" {
		return settings{}, unix.ESRCH
	}
	umask := int(status.Number("Umask", 8))
	openFiles, err := softLimit(int(c.Thread), openFileLimit)
	if err != nil {
		return settings{}, err
	}
	t.settings = settings{umask, openFiles, epoch}
	return t.settings, nil
}

// adoptUmask gives the worker the caller's umask, so that the kernel applies it, or a default ACL
// in its place.
func (c *call) adoptUmask() error {
	s, err := c.settings()
	if err == nil && s.umask != c.umask {
		c.umask = s.umask
		unix.Umask(s.umask)
	}
	return err
}
