package settings

import (
	"encoding/xml"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

// element is a piece of XML. Maven's settings have no use for attributes, or for text beside elements.
type element struct {
	XMLName  xml.Name
	Text     string    `xml:",chardata"`
	Children []element `xml:",any"`
}

// mavenItems are the elements that there can be several of.
var mavenItems = []string{
	"server", "mirror", "proxy", "profile", "repository", "pluginRepository", "property", "toolchain",
}

func (s *stripper) maven(text string) error {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	if !utf8.ValidString(text) {
		text, _ = charmap.Windows1252.NewDecoder().String(text) // which takes any bytes
	}
	if err := s.mavenComments(xmlDecoder(text)); err != nil {
		return err
	}
	var top element
	if xmlDecoder(text).Decode(&top) != nil {
		return syntaxError(1)
	}
	namespace := ""
	if strings.HasPrefix(top.XMLName.Space, "http://maven.apache.org/") {
		namespace = ` xmlns="` + escapeXML(top.XMLName.Space) + `"`
	}
	s.line("<", top.XMLName.Local, namespace, ">")
	s.mavenChildren(nil, top)
	s.line("</", top.XMLName.Local, ">")
	return nil
}

func xmlDecoder(text string) *xml.Decoder {
	decoder := xml.NewDecoder(strings.NewReader(text))
	decoder.Entity = xml.HTMLEntity
	decoder.CharsetReader = func(_ string, decoded io.Reader) (io.Reader, error) { return decoded, nil }
	return decoder
}

// mavenComments checks the syntax and the depth, and notes all that an element does not hold.
func (s *stripper) mavenComments(decoder *xml.Decoder) error {
	for depth := 0; depth <= maxDepth; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			line, _ := decoder.InputPos()
			return syntaxError(line)
		}
		switch token := token.(type) {
		case xml.StartElement:
			depth++
			for _, attribute := range token.Attr {
				s.comment(attribute.Name.Local + "=" + attribute.Value)
			}
		case xml.EndElement:
			depth--
		case xml.Comment:
			s.comment(string(token))
		case xml.Directive:
			s.comment(string(token))
		}
	}
	return errTooDeep
}

func (s *stripper) mavenChildren(parent []string, e element) {
	s.comment(e.Text)
	indent := strings.Repeat("  ", 1+len(parent))
	for i, child := range e.Children {
		name := child.XMLName.Local
		key := append(slices.Clip(parent), name)
		if slices.Contains(mavenItems, name) {
			key = append(key, strconv.Itoa(i))
		}
		if len(child.Children) == 0 {
			if value, keep := s.mavenValue(key, name, strings.TrimSpace(child.Text)); keep {
				s.line(indent, "<", name, ">", escapeXML(value), "</", name, ">")
			}
			continue
		}
		s.line(indent, "<", name, ">")
		s.mavenChildren(key, child)
		s.line(indent, "</", name, ">")
	}
}

func (s *stripper) mavenValue(key []string, name, value string) (string, bool) {
	inServer := key[0] == "servers"
	switch {
	case inServer && name == "value": // of a header, which must have one
		clean, keep := s.setting(key, "token", value)
		if !keep {
			clean = Placeholder
		}
		return clean, true
	case inServer && name == "username": // half of a token, with some registries
		clean, keep := s.setting(key, name, value)
		return clean, keep && reference().MatchString(value)
	case inServer && name != "id", slices.Contains(key, "properties"):
		return s.property(key, name, value)
	}
	return s.setting(key, name, value)
}

func escapeXML(value string) string {
	var b strings.Builder
	_ = xml.EscapeText(&b, []byte(value)) // a Builder takes everything
	return b.String()
}
