package proxy

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/logins"
)

// A registry's server often has much else: accounts, tokens, source code, the variables of builds. So a token goes
// only with the requests that have a shape which fetching needs.

const (
	anyFolders = `(.*/)?`
	version    = `v?\d+\.\d+[^/]*`
	// npmRoot is a registry beneath its token's path, where Artifactory, CodeArtifact, GitLab or Nexus have one.
	npmRoot = `(` + anyFolders + `npm/([^/]+/)?|([^/]+/)?repository/[^/]+/)?`
)

// shapes match a decoded path from the registry on, in lower case and without a slash at either end.
var shapes = map[logins.Protocol]func() *regexp.Regexp{
	logins.Npm: oneOf(
		npmRoot+`[^/]+(/(latest|`+version+`))?`,
		anyFolders+`@[^/]+/[^/]+(/(latest|`+version+`))?`,
		`.*\.(tgz|tar\.gz)`,
		`download/@[^/]+/[^/]+/`+version+`/[^/]+`, // GitHub's archives
		anyFolders+`-/(ping|whoami|v1/search|package/.+/dist-tags|npm/v1/(keys|attestations/.+))`,
	),
	logins.Python: oneOf(
		`(`+anyFolders+`\+?simple/)?[^/]*(/index\.html)?`,
		`(pypi/)?[^/]+/(`+version+`/)?json`,
		`.*\.(whl|egg|zip|tgz|tar|tar\.(gz|bz2|xz|zst))(\.metadata)?`,
	),
	logins.Go: oneOf(
		`.+/(@latest|@v/(list|[^/]+\.(info|mod|zip)))`,
		`sumdb/[^/]+/(supported|latest|(lookup|tile)/.+)`,
	),
	logins.Cargo: oneOf(
		`config\.json|[12]/[^/]+|3/[^/]/[^/]+|[^/]{2}/[^/]{2}/[^/]+`,
		anyFolders+`(`+version+`(/download)?|[^/]+\.crate|[0-9a-f]{64}|api/v1/crates)`,
		anyFolders+version+`/[^/]+`,
	),
	logins.Maven: oneOf(
		`.+/[^/]+-[^/]+\.[a-z0-9]+`, // an artifact, its checksum or its versions
		anyFolders+`(archetype-catalog\.xml|ivy\.xml|\.meta/prefixes\.txt)(\.[a-z0-9]+)?`,
		anyFolders+`[0-9a-f]{32}`, // an entry of Gradle's build cache
	),
}

var (
	// audits only read, although they are sent with POST.
	audits = oneOf(`([^-][^/]*/)*-/npm/v1/security/(advisories/bulk|audits|audits/quick)`)
	// accounts match a whole path. They show or hand out tokens, and can look like a package or ignore what follows.
	accounts = oneOf(anyFolders + `(-/(user|npm/v1/(tokens|user|oidc)|v1/(login|done))|` +
		`api/npm/(auth|[^/]+/auth/[^-].*)|api/security|access/api|service/rest|` +
		`api/v1/me|v2/token|jwt/auth|api/v4/personal_access_tokens)(\.json)?(/.*)?`)
	// gitServices are no part of a registry that shares their server, and have logins of their own.
	gitServices = oneOf(anyFolders + `(info/(refs|lfs)|git-(upload|receive)-pack)(/.*)?`)
)

func oneOf(patterns ...string) func() *regexp.Regexp {
	return text.LazyRegexp(`^(` + strings.Join(patterns, "|") + `)$`)
}

// lenient joins decoded components as the most lenient server would read them.
func lenient(components []string) string {
	isSlash := func(r rune) bool { return r == '/' }
	return strings.Join(strings.FieldsFunc(strings.ToLower(strings.Join(components, "/")), isSlash), "/")
}

// fetches reports whether a request only reads packages. Its path starts with root, where the registry is.
func fetches(protocol logins.Protocol, method string, components, root []string) bool {
	shape, rest := shapes[protocol], lenient(components[len(root):])
	switch {
	case shape == nil, accounts().MatchString(lenient(components)):
		return false
	case method == http.MethodPost:
		return protocol == logins.Npm && audits().MatchString(rest)
	}
	return slices.Contains([]string{http.MethodGet, http.MethodHead}, method) && shape().MatchString(rest)
}

// componentsOf returns those of a URL's path, and that path. It is empty if it is not plain.
func componentsOf(address string) (cleaned string, components []string) {
	u, err := url.Parse(address)
	if err != nil {
		return "", nil
	}
	return cleanPath(u.EscapedPath())
}
