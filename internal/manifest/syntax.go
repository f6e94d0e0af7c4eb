package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// eachDocument visits the root of each YAML or JSON document.
func eachDocument(file string, text []byte, visit func(*yaml.Node) error) error {
	notJSON := checkJSON(file, text)
	if notJSON == nil {
		return eachJSONDocument(text, visit)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && (strings.HasSuffix(strings.ToLower(file), ".json") || jsonStart.Match(text)):
			return notJSON
		case err != nil:
			return yamlError(file, text, err)
		}
		if err := visit(document.Content[0]); err != nil {
			return err
		}
	}
}

var (
	jsonStart     = regexp.MustCompile(`^[\s\[]*\{\s*"`)
	yamlErrorLine = regexp.MustCompile(`^line (\d+): (.*)`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
)

const renderFirst = "Render the template first, as in `helm template CHART | lb-controller plan -f -`"

func yamlError(file string, text []byte, err error) error {
	at, cause := Position{file, 1}, strings.TrimPrefix(err.Error(), "yaml: ")
	if match := yamlErrorLine.FindStringSubmatch(cause); match != nil {
		at.Line, _ = strconv.Atoi(match[1])
		cause = match[2]
	} else if match := unknownAnchor.FindStringSubmatch(cause); match != nil {
		at.Line = lineOf(text, bytes.Index(text, []byte("*"+match[1])))
	}
	// The library counts these errors' lines from 0, and points at the start of the enclosing block.
	if strings.HasPrefix(cause, "did not find expected") && !strings.HasPrefix(cause, "did not find expected comment") {
		if strings.Contains(err.Error(), "line ") {
			at.Line++
		}
		cause += ", at or below this line"
	}
	switch {
	case bytes.Contains(text, []byte("{{ ")) || bytes.Contains(text, []byte("{{-")):
		cause += ". " + renderFirst
	case bytes.HasPrefix(bytes.TrimSpace(text), []byte("```")):
		cause += ". Remove the ``` lines"
	case bytes.Contains(text, []byte("\u00a0")):
		cause += fmt.Sprintf(". Line %d has a no-break space, as text copied from a web page does", lineOf(text, bytes.Index(text, []byte("\u00a0"))))
	case bytes.Contains(text, []byte("\n\t")):
		cause += ". Indent with spaces, not tabs"
	}
	return at.errorf("this is not valid YAML: %s", cause)
}

func lineOf(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(max(offset, 0), len(text))], []byte("\n"))
}

// checkJSON accepts one JSON value, or several in a row as jq prints them.
func checkJSON(file string, text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	for {
		start := int(decoder.InputOffset())
		var value json.RawMessage
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			continue
		}
		offset := len(bytes.TrimRight(text, " \r\n"))
		if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text[start:], &value)); ok {
			offset = min(offset, start+int(syntax.Offset)-1)
		}
		return Position{file, lineOf(text, offset)}.errorf("this is not valid JSON: %v", err)
	}
}

// eachJSONDocument builds the nodes itself, because not all JSON is YAML to the library.
func eachJSONDocument(text []byte, visit func(*yaml.Node) error) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var open []*yaml.Node
	line, counted := 1, 0
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		end := int(decoder.InputOffset())
		line, counted = line+bytes.Count(text[counted:end], []byte("\n")), end

		node := &yaml.Node{Kind: yaml.ScalarNode, Line: line}
		switch token {
		case json.Delim('{'):
			node.Kind = yaml.MappingNode
		case json.Delim('['):
			node.Kind = yaml.SequenceNode
		case json.Delim('}'), json.Delim(']'):
			node, open = open[len(open)-1], open[:len(open)-1]
		case nil:
			node.Value = "null"
		default:
			if _, isString := token.(string); isString {
				node.Style = yaml.DoubleQuotedStyle
			}
			node.Value = fmt.Sprint(token)
		}
		switch {
		case token == json.Delim('{') || token == json.Delim('['):
			open = append(open, node)
		case len(open) > 0:
			open[len(open)-1].Content = append(open[len(open)-1].Content, node)
		default:
			if err := visit(node); err != nil {
				return err
			}
		}
	}
}
