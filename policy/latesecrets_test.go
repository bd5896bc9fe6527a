package policy

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestSecretsThatComeLaterAreFoundWhereverTheSettingsLead(t *testing.T) {
	const harmless, token = "[user]\nname = dev\n", "[github]\ntoken = abcdefgh\n"
	root, site := tree(t)
	home := root + "/home"
	write(t, home+"/.gitconfig", harmless)
	p, _ := loadSettings(t, site, ViewShared, "read: ['~', '~/chosen'], write: ['~/own']")
	var unwatchable error
	round := func(wantNews string, rights map[string]string) {
		t.Helper()
		rules, news := p.Refusing(p.FindSecrets(home, func(...string) error { return unwatchable }))
		if told := strings.Join(news, " "); !strings.Contains(told, wantNews) || wantNews == "" && told != "" {
			t.Errorf("got %q, want %q", told, wantNews)
		}
		var err error
		p, err = Compile(rules)
		must(t, err)
		wantRights(t, p, home, rights)
	}
	round("", map[string]string{".gitconfig": "r"})

	write(t, home+"/.gitconfig", "[include]\npath = work\npath = chosen\npath = .gitconfig\npath = own/link\n")
	write(t, home+"/own/file", harmless)
	write(t, home+"/diary", token)
	must(t, os.Symlink("../diary", home+"/own/link"))
	write(t, home+"/work", token)
	write(t, home+"/chosen", token)
	round("/work now seems to hold a secret in token", map[string]string{".gitconfig": "r", "work": "", "chosen": "r"})
	round("", map[string]string{"work": "", "diary": "r"})

	write(t, home+"/work", harmless)
	write(t, home+"/dotfiles/git", token)
	must(t, os.Remove(home+"/.gitconfig"))
	must(t, os.Symlink("dotfiles/git", home+"/.gitconfig"))
	round("/work is no longer refused", map[string]string{"dotfiles/git": "", "work": "r"})

	write(t, home+"/dotfiles/git", "[alias")
	round("mend the file", map[string]string{"dotfiles/git": ""})

	write(t, home+"/dotfiles/git", harmless)
	unwatchable = syscall.ENOSPC
	round("cannot be checked for secrets", map[string]string{"dotfiles/git": ""})
}

func TestWhatTheStartAllowedWithItsSecretStaysAllowed(t *testing.T) {
	root, site := tree(t)
	write(t, root+"/home/.gitconfig", "[include]\npath = work\n")
	write(t, root+"/home/work", "[github]\ntoken = abcdefgh\n")
	p, _ := loadSettings(t, site, ViewShared, "read: ['~'], except: ['~/work']")
	wantRights(t, p, root+"/home", map[string]string{"work": "r"})
	if found := p.FindSecrets(root+"/home", func(...string) error { return nil }); len(found) > 0 {
		t.Errorf("got %v", found)
	}
}
