package settings

import (
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
)

var (
	errPrivateKey = errors.New("it holds a private key")
	goVariable    = text.LazyRegexp(`^[A-Z][A-Z0-9_]*$`)
	publicKey     = text.LazyRegexp(`^(.*\s)?(ssh|ecdsa|sk)-[\w@.-]+\s+AAAA[\w+/=]+`)
)

// plain keeps each line that has nothing shaped like a credential.
func (s *stripper) plain(text string) error {
	if strings.Contains(text, "PRIVATE KEY") && strings.Contains(text, "-----BEGIN") {
		return errPrivateKey
	}
	for line := range strings.Lines(text) {
		if secret.In(line) {
			s.made.HadSecret = true
		} else {
			s.out.WriteString(line)
		}
	}
	return nil
}

// signers keeps public keys and nothing else, since the file is shown even where it lies among private ones.
func (s *stripper) signers(text string) {
	for _, line := range lines(text) {
		line = strings.TrimSpace(line)
		signer := publicKey().FindString(line)
		if signer != "" && line[0] != '#' {
			s.line(signer)
		} else {
			s.comment(line)
		}
	}
}

// certificates keeps those of a PEM file, which may hold a private key too.
func (s *stripper) certificates(text string) {
	s.made.HadSecret = strings.Contains(text, "PRIVATE KEY")
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, "CERTIFICATE") {
			s.out.Write(pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes}))
		}
	}
	if s.out.Len() == 0 && text != "" { // it is something else
		s.made.HadSecret = true
	}
}

// goEnv keeps each NAME=value, as go does.
func (s *stripper) goEnv(text string) {
	for _, line := range lines(text) {
		name, value, assigns := strings.Cut(line, "=")
		if !assigns || !goVariable().MatchString(name) {
			s.comment(line)
		} else if clean, keep := s.setting([]string{name}, name, value); keep {
			s.line(name, "=", clean)
		}
	}
}

// script takes one of Gradle's init scripts. No program can be cleaned, so it is shown whole or not at all.
func (s *stripper) script(text string) error {
	for i, line := range lines(text) {
		if secret.In(line) || cleanAddresses(line) != line || looksRandom(line) || secretLiteral(line) {
			return fmt.Errorf("line %d seems to hold one, which belongs in gradle.properties", i+1)
		}
	}
	s.out.WriteString(text)
	return nil
}

var (
	lookUp      = text.LazyRegexp(`(getenv|[pP]ropert(y|ies)|[vV]ariable|env)[(\[]["'][\w.]*["'][)\]]`)
	lastLiteral = text.LazyRegexp(`^(.*)("[^"$]+"|'[^']+')`)
	identifier  = text.LazyRegexp(`\w+`)
)

// secretLiteral reports whether a line of code has a secret's name, or a header's value, and then a string.
func secretLiteral(line string) bool {
	parts := lastLiteral().FindStringSubmatch(lookUp().ReplaceAllString(line, ""))
	return parts != nil && slices.ContainsFunc(identifier().FindAllString(parts[1], -1), func(name string) bool {
		return secretName(name) || name == "value"
	})
}
