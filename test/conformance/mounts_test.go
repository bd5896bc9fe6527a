//go:build e2e

package conformance

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"
)

// mount mounts on a name, made a folder if it is missing, in the rig's mount namespace, until the test ends.
func (s *scene) mount(dir string, args ...string) {
	s.Helper()
	path := s.path(dir)
	s.folder(path)
	s.asRoot("mount", append(args, path)...)
	s.Cleanup(func() { s.Must(unix.Unmount(path, unix.MNT_DETACH)) })
}

func (s *scene) asRoot(program string, args ...string) {
	s.Helper()
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		s.Fatalf("%s %q: %v: %s", program, args, err, out)
	}
}

// makeImage makes a file system in ../image, for a loop device.
func (s *scene) makeImage(kind string, options ...string) (image string) {
	s.Helper()
	if _, err := os.Stat("/run/vm/paths"); err != nil {
		s.Skip("needs loop devices of its own, which only a guest has")
	}
	image = s.Write("../image", "")
	s.Must(os.Truncate(image, 128<<20))
	s.asRoot("/sbin/mkfs."+kind, append(options, image)...)
	return image
}

func (s *scene) mountImage(dir, kind string, options ...string) {
	s.Helper()
	s.mount(dir, "-t", kind, "-o", "loop", s.makeImage(kind, options...))
}

func plant(s *scene, dir string) {
	s.tree(dir, "project/file", "project/old", "project/sub/.env", "project/sub/deep/file", "project/kept/file",
		"shelf/file", "unlisted/file")
}

// fileSystems each plant the same files, and mount them at ../disk.
var fileSystems = map[string]func(s *scene){
	"ext4": func(s *scene) {
		s.mountImage("../disk", "ext4", "-O", "^has_journal")
		plant(s, "../disk")
	},
	"btrfs": func(s *scene) {
		s.mountImage("../disk", "btrfs")
		// Subvolumes have device numbers of their own, and repeat each other's inode numbers.
		project, unlisted := s.path("../disk/project"), s.path("../disk/unlisted")
		for _, dir := range []string{project, unlisted} {
			s.asRoot("btrfs", "subvolume", "create", dir)
			s.Must(os.Chown(dir, s.UID, s.UID))
		}
		plant(s, "../disk")
	},
	"tmpfs": func(s *scene) {
		s.mount("../disk", "-t", "tmpfs", "-o", "mode=755", "tmpfs")
		plant(s, "../disk")
	},
	// Every file starts in the lower layer, so its first change copies it up.
	"overlayfs": func(s *scene) {
		s.mount("../layers", "-t", "tmpfs", "tmpfs")
		plant(s, "../layers/lower")
		s.tree("../layers", "upper/", "work/")
		s.mount("../disk", "-t", "overlay", "-o",
			fmt.Sprintf("lowerdir=%[1]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work", s.path("../layers")), "overlay")
	},
	"bind mount": func(s *scene) {
		plant(s, "../source")
		s.mount("../disk", "--bind", s.path("../source"))
	},
}

func touch(name string) sys { return call("utimensat", cwd, name, []int64{1, 0, 1, 0}, 0) }

// setACL sets the one extended attribute that an owner may set on all of these file systems.
func setACL(name string) sys {
	const version, owner, group, others, nobody = 2, 0x01, 0x04, 0x20, -1
	acl := ints(version, 6<<16|owner, nobody, 4<<16|group, nobody, others, nobody)
	return call("setxattr", name, "system.posix_acl_access", acl, len(acl), 0)
}

func changesOf(s *scene, name string) []sys {
	calls := []sys{
		touch(name), setACL(name), call("fchmodat", cwd, name, 0o600), call("truncate", name, 1), toWrite(name),
	}
	// tmpfs has user attributes from Linux 6.6.
	if _, err := unix.Getxattr(s.path(name), attribute, nil); !errors.Is(err, unix.EOPNOTSUPP) {
		calls = append(calls, call("setxattr", name, attribute, "x", 1, 0))
	}
	return calls
}

func TestRulesHoldOnEveryFileSystem(t *testing.T) {
	t.Parallel()
	for name, mount := range fileSystems {
		t.Run(name, func(t *testing.T) {
			each(t, mixed, func(s *scene) {
				mount(s)
				s.Workspace = s.path("../disk/project")
				p, plain := s.confined(files{"read": {s.path("../shelf")}, "protect": {"./kept"}}, ""), s.unconfined()

				p.allows(toRead("file"), toRead("kept/file"), toRead("../shelf/file"), toRead("sub/deep"),
					toRead("../shelf"))
				p.allows(changesOf(s, "file")...)
				p.allows(touch("sub/deep/file"), mkdir("new"), toWrite("new/file"), rename("old", "new/old"),
					rename("new", "sub/new"), link("file", "sub/link"), call("unlinkat", cwd, "sub/deep/file", 0),
					call("unlinkat", cwd, "sub/deep", unix.AT_REMOVEDIR))

				p.refuses(plain, toRead("../unlisted/file"), toWrite("../shelf/new"), mkdir("kept/new"))
				for _, file := range []string{"kept/file", "../shelf/file", "../unlisted/file"} {
					p.refuses(plain, changesOf(s, file)...)
				}
				if s.hiding {
					p.refuses(plain, toRead("sub/.env"), touch("sub/.env"), link("sub/.env", "linked"),
						rename("sub/.env", "shown"))
				}
				p.refuses(plain, rename("kept/file", "taken"), rename("file", "kept/planted"))
			})
		})
	}
}

func TestAMountIsJudgedByWhereItIs(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.tree("..", "first/file", "second/file", "single", "project/single")
		s.mount("open", "--bind", s.path("../first"))
		s.mount("kept/inner", "--bind", s.path("../second"))
		s.mount("single", "--bind", s.path("../single"))
		p, plain := s.confined(files{"protect": {"./kept"}}, ""), s.unconfined()
		p.allows(append(changesOf(s, "open/file"), changesOf(s, "single")...)...)
		p.allows(toRead("kept/inner/file"), mkdir("open/new"))
		p.refuses(plain, append(changesOf(s, "kept/inner/file"), mkdir("kept/inner/new"), toWrite("../first/file"),
			toRead("../second/file"))...)
	})
}

func TestDeletedAndAnonymousFiles(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.mount(".", "-t", "tmpfs", "tmpfs") // overlayfs has O_TMPFILE only from Linux 6.10
		s.tree(".", "file", "kept/file")
		p, plain := s.confined(files{"protect": {"./kept"}}, ""), s.unconfined()
		// Both puppets hold each file under the same number.
		hold := func(number int, open sys) string {
			for _, q := range []*puppet{p, plain} {
				r := q.do(open)
				s.expect(open.String(), r.Errno, 0)
				q.must("dup3", r.Value, number, 0)
			}
			return fmt.Sprint("/proc/self/fd/", number)
		}
		free := hold(40, toRead("file"))
		kept := hold(41, toRead("kept/file"))
		secret := hold(42, opening("../notes.txt", unix.O_PATH))
		unnamed, memory := hold(43, opening(".", unix.O_TMPFILE|unix.O_RDWR)), hold(44, call("memfd_create", "m", 0))
		s.Must(errors.Join(os.Remove(s.path("file")), os.Remove(s.path("kept/file")),
			os.Remove(s.path("../notes.txt"))))

		for _, name := range []string{free, unnamed, memory} {
			p.allows(opening(name, unix.O_RDWR), touch(name), call("fchmodat", cwd, name, 0o600),
				call("truncate", name, 1))
		}
		name := func(to string) sys { return call("linkat", cwd, unnamed, cwd, to, unix.AT_SYMLINK_FOLLOW) }
		p.refuses(plain, opening(kept, unix.O_WRONLY), touch(kept), call("fchmod", 41, 0o600), toRead(secret),
			opening("kept", unix.O_TMPFILE|unix.O_RDWR), name("kept/named"))
		p.allows(name("named"))
	})
}
