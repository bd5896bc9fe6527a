package settings

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text"
)

// A name that the user made up tells nothing, and a short password has no shape. So where names are free, a copy
// keeps only what is known to be harmless.

// ownNames are the first words of the names that a tool, or one of its common plugins, documents.
var ownNames = map[Format][]string{
	Gradle: strings.Fields("android file http https java javax jdk kapt kotlin ksp org.gradle sun user"),
	Maven:  strings.Fields("aether gpg java maven project surefire"),
	Cargo:  strings.Fields("ar cargo cc cflags cmake cxx cxxflags ld ldflags pkg.config rust rustc rustflags rustup"),
	Npm:    npmNames,
	Yarn1:  npmNames,
}

// npmNames has those of pnpm and yarn 1 too.
var npmNames = strings.Fields(`access allow also audit before browser cache call catalog cidr color cpu depth diff
	fetch git globalconfig heading hoist ignored include init install lastupdatecheck libc link local location lockfile
	loglevel logs maxsockets message min minimum network node noproxy no.proxy omit only os package peers preid public
	python replace reporter resolution save sbom script searchexclude searchlimit searchopts searchstaleness tag
	trust umask use user.agent userconfig verify version viewer virtual which workspace yarn`)

// gitSections are git's own, and those of the programs that it commonly runs.
var gitSections = strings.Fields(`add advice alias am apply attr author bitmappseudomerge blame branch browser bundle
	checkout clean clone color column commit commitgraph committer completion core credential delta diff
	diff-so-fancy difftool extensions fastimport feature fetch filter format fsck fsmonitor gc git-town gitcvs gitflow
	gitweb gpg grep gui guitool help hook http i18n imap include includeif index init instaweb interactive lfs log
	lsrefs mailinfo mailmap maintenance man merge mergetool notes pack pager pretty promisor protocol pull push
	rebase receive reftable remote remotes repack rerere revert safe secrets sendemail sequence showbranch sparse
	splitindex ssh stash status submodule svn tag tar trace2 trailer transfer uploadarchive uploadpack url user
	versionsort web worktree`)

// harmlessWords end a name, and say that its value is no secret.
var harmlessWords = strings.Fields(`abi age alias arch args branch cafile certfile channel charset count country dir
	directory editor email encoding env environment exclude file filename flags flavor flavour format group home host
	hostname hosts id jobs keyfile language level license locale max method min mirror mode name options opts org
	organization owner path pattern permissions platform port prefix profile profiles project protocol provider proxy
	region registry release repo repository retries root runtime scope shell size source stage strategy style tag
	target theme threads timeout timezone type user username variant vendor version versions workers`)

// idWords end the name of a value that is random, and yet no secret.
var idWords = strings.Fields("appid clientid deviceid guid id machineid userid uuid")

var (
	// harmlessValue is a small amount, a version, a path, an address or another property.
	harmlessValue = text.LazyRegexp(`^(\d{1,3}[a-zA-Z]?$|v?\d+(\.\d+)+([-+.][\w.-]+)?$|` +
		`(~|\.\.?)?/|\S+://\S*$|\$\{[\w.]+(\?|:?-)?\}(/|$))`)
	dots = strings.NewReplacer("-", ".", "_", ".")
)

func (s *stripper) harmless(name, value string) bool {
	dotted := strings.TrimPrefix(dots.Replace(strings.ToLower(strings.TrimLeft(name, "-"))), "systemprop.") + "."
	begins := func(own string) bool { return strings.HasPrefix(dotted, own+".") }
	isOwn := slices.ContainsFunc(ownNames[s.format], begins) && !begins("org.gradle.project")
	return isOwn || isSwitch(value) || value == javaDefaultPassword || onlyAddresses(value) ||
		slices.Contains(harmlessWords, lastWordOf(name)) || harmlessValue().MatchString(value)
}

// property is [stripper.setting] for a name that the user may have made up.
func (s *stripper) property(key []string, name, value string) (string, bool) {
	clean, keep := s.setting(key, name, value)
	if !keep {
		return "", false
	}
	random := !onlyAddresses(clean) && !strings.HasPrefix(clean, "/") && looksRandom(clean)
	switch {
	case random && !slices.Contains(idWords, lastWordOf(name)):
		return s.secretValue(name, value)
	case random, !s.harmless(name, clean):
		s.made.Withheld = append(s.made.Withheld, name)
		return "", false
	}
	return clean, true
}
