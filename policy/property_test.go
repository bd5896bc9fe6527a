package policy

import (
	"fmt"
	"io/fs"
	"path"
	"strings"
	"testing"
)

var fileOps = []Op{Read, Write, Delete, Connect}

func fileEntry(m *model) (Kind, string) {
	if m.IntN(6) == 0 {
		return FilesWrite, pick(m, ".", ".", "~")
	}
	return pick(m, FilesRead, FilesWrite, FilesProtect, FilesNoDelete, FilesDeny, FilesExcept, FilesExcept,
		SocketsAllow, SocketsDeny), m.pathPattern()
}

func TestPathsAgreeWithModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(400) {
		m := newModel(seed, fileEntry)
		p, reordered := m.compile(t), m.compile(t)
		for range 60 {
			name := m.path()
			for _, op := range fileOps {
				allow, restrict := m.file(op, name)
				what := fmt.Sprintf("seed %d: %s %s", seed, op, name)
				m.check(t, what, p.File(op, name), allow, restrict)
				m.check(t, what, reordered.File(op, name), allow, restrict)
			}
		}
	}
}

func TestThroughoutAgreesWithModel(t *testing.T) {
	t.Parallel()
	held := 0
	for seed := range uint64(200) {
		m := newModel(seed, fileEntry)
		p := m.compile(t)
		for range 10 {
			dir := path.Dir(m.path())
			for op, needs := range map[Op]Op{Read: Read, Write: Delete} {
				if !p.Throughout(op, dir) {
					continue
				}
				held++
				for range 20 {
					if name := dir + "/" + m.join(modelNames, 3); !m.allows(needs, name) {
						t.Fatalf("seed %d: %s holds throughout %s, but not for %s: %v", seed, op, dir, name, m.rules)
					}
				}
			}
		}
	}
	if held < 100 {
		t.Errorf("only %d samples had anything to check", held)
	}
}

func TestMovesGainNothing(t *testing.T) {
	t.Parallel()
	moves := 0
	for seed := range uint64(400) {
		m := newModel(seed, askEntry)
		p := m.compile(t)
		for range 30 {
			from, to := m.path(), m.path()
			// beneath is where the file lies below both names.
			check := func(what, beneath string, renamed bool, ops ...Op) {
				moves++
				changed := false
				for _, op := range ops {
					was, is := m.allows(op, from+beneath), m.allows(op, to+beneath)
					changed = changed || was != is
					if is && !was {
						t.Fatalf("seed %d: %s %s to %s gains %s on %q: %v", seed, what, from, to, op, beneath, m.rules)
					}
				}
				if (beneath == "" || changed) &&
					(!m.allows(Write, to+beneath) || renamed && !m.allows(Delete, from+beneath)) {
					t.Fatalf("seed %d: %s %s to %s plants or carries off %q: %v", seed, what, from, to, beneath,
						m.rules)
				}
			}
			if p.Link(from, to, 0).Allowed {
				check("linking", "", false, Read, Write, Delete)
			}
			if p.Rename(from, to, fs.ModeSocket).Allowed {
				check("renaming the socket", "", true, fileOps...)
			}
			if p.Rename(from, to, fs.ModeDir).Allowed {
				check("renaming the folder", "", true, fileOps...)
				for range 15 {
					check("renaming the folder", "/"+m.join(modelNames, 3), true, fileOps...)
				}
			}
		}
	}
	if moves < 1000 {
		t.Errorf("only %d samples had anything to check", moves)
	}
}

func TestCommandsAgreeWithModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(200) {
		m := newModel(seed, func(m *model) (Kind, string) {
			// The prefix keeps bare names from matching the host's own programs.
			kind := pick(m, CommandsAllow, CommandsAllow, CommandsDeny, CommandsAsk)
			return kind, pick(m, "./"+m.join(modelGlobs, 3), "§"+pick(m, "a", "ab", "a*", "*b", "?", "[ab]"))
		})
		readable := modelRule{0, FilesRead, "/nowhere"}
		m.rules = append(m.rules, readable)
		p := m.compile(t)
		for range 60 {
			name := m.path() + pick(m, "", "/§a", "/§ab", "/§b", "/§a/b")
			covers := func(r modelRule) bool {
				if strings.Contains(r.pattern, "/") {
					return coversPath(name)(r)
				}
				return globMatches([]string{r.pattern}, []string{path.Base(name)}, false)
			}
			allow := m.matching(covers, CommandsAllow)
			if len(m.matching(func(modelRule) bool { return true }, CommandsAllow)) == 0 {
				allow = []modelRule{readable}
			}
			m.check(t, fmt.Sprintf("seed %d: %s", seed, name), p.File(Exec, name), allow,
				m.matching(covers, CommandsDeny, CommandsAsk))
		}
	}
}

func TestAbstractSocketsAgreeWithModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(200) {
		m := newModel(seed, func(m *model) (Kind, string) {
			kind := pick(m, SocketsAllow, SocketsAllow, SocketsDeny)
			return kind, pick(m, "@a", "@a*", "@*", "@?", "@/"+m.join(modelGlobs, 2), "@*/"+m.join(modelGlobs, 2))
		})
		p := m.compile(t)
		for range 60 {
			name := pick(m, "@", "@/") + m.join(modelNames, 2)
			covers := func(r modelRule) bool {
				return globMatches(strings.Split(r.pattern, "/"), strings.Split(name, "/"), false)
			}
			m.check(t, fmt.Sprintf("seed %d: %s", seed, name), p.AbstractSocket(name),
				m.matching(covers, SocketsAllow), m.matching(covers, SocketsDeny))
		}
	}
}
