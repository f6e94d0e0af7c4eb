// Package manifest reads Kubernetes objects from what people have: files, folders
// and standard input, in YAML or JSON, with many documents or Lists. Values mean
// what they would to kubectl, and every object and error has its file and line.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// maxInput is the most bytes in all the inputs together.
const maxInput = 64 << 20

// Position is a place in the input.
type Position struct {
	File string
	Line int
}

// String gives "file:line".
func (p Position) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

func (p Position) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s", p, fmt.Sprintf(format, args...))
}

// Object is one object, and where it starts.
type Object struct {
	*unstructured.Unstructured
	Position Position
	// Repeated lists the keys that are written twice in one mapping. As in kubectl, the last counts.
	Repeated []Repeat
	lines    map[string]int
}

// Repeat is a key that hides an earlier one.
type Repeat struct {
	Key      string
	Position Position
}

// At gives the place of a Service's field, such as "spec.ports.0", or else of its nearest parent.
func (o Object) At(path string) Position {
	for path != "" {
		if line, ok := o.lines[path]; ok {
			return Position{o.Position.File, line}
		}
		path = path[:max(0, strings.LastIndexByte(path, '.'))]
	}
	return o.Position
}

// Read returns the objects in the files, in order. A path may be a folder, which
// is searched for .yaml, .yml and .json files, or "-" for stdin. Documents that are
// not Kubernetes objects are passed over, unless a file that was named has nothing else.
// An error means that the input is unreadable.
func Read(paths []string, stdin io.Reader) ([]Object, error) {
	// Everything is loaded before anything is parsed, so that too much is refused at once.
	l := loader{room: maxInput, seen: map[string]bool{}}
	for _, path := range paths {
		if err := l.loadPath(path, stdin); err != nil {
			return nil, err
		}
	}
	room := maxValues
	for i, in := range l.inputs {
		text, err := plainText(in)
		if err == nil {
			err = countValues(in.name, text, &room)
		}
		if l.inputs[i].data = text; err != nil {
			return nil, err
		}
	}
	p := parser{aliasRoom: maxAliased}
	for _, in := range l.inputs {
		if err := p.parse(in); err != nil {
			return nil, err
		}
	}
	return p.objects, nil
}

type input struct {
	name string
	data []byte
	// named is false for a file that was found in a folder.
	named bool
}

type loader struct {
	inputs []input
	room   int64
	seen   map[string]bool
}

func (l *loader) loadPath(path string, stdin io.Reader) error {
	if path == "-" {
		return l.load("<stdin>", stdin, true)
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return l.loadFile(path, true)
	}
	found := false
	// The separator makes the walk follow a link to a folder.
	root := filepath.Clean(path) + string(filepath.Separator)
	err := filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
		hidden := file != root && strings.HasPrefix(filepath.Base(file), ".")
		switch {
		case err != nil:
			return describe(file, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(file))):
			return nil
		}
		if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
			return nil
		}
		found = true
		return l.loadFile(file, false)
	})
	if err == nil && !found {
		return fmt.Errorf("%s: the folder has no .yaml, .yml or .json file", path)
	}
	return err
}

func (l *loader) loadFile(path string, named bool) error {
	if l.seen[filepath.Clean(path)] {
		return nil
	}
	l.seen[filepath.Clean(path)] = true

	file, err := os.Open(path)
	if err != nil {
		return describe(path, err)
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() > l.room {
		return tooLarge(path)
	}
	return l.load(path, file, named)
}

func (l *loader) load(name string, from io.Reader, named bool) error {
	data, err := io.ReadAll(io.LimitReader(from, l.room+1))
	if err != nil {
		return describe(name, err)
	}
	if l.room -= int64(len(data)); l.room < 0 {
		return tooLarge(name)
	}
	l.inputs = append(l.inputs, input{name, data, named})
	return nil
}

func tooLarge(name string) error {
	return fmt.Errorf("%s: the input is over %d MiB, which is the limit. Pass fewer or smaller files", name, maxInput>>20)
}

// describe leaves out the name of the system call.
func describe(name string, err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	return fmt.Errorf("%s: %w", name, err)
}
