// Package config loads what limiterd's --rules names: files in our format or
// Envoy's, and folders of them.
package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/clientaddr"
	"github.com/ringfence-go/ringfence/internal/envoy"
	"github.com/ringfence-go/ringfence/internal/yamlfile"
	"github.com/ringfence-go/ringfence/rules"
)

// Options apply to Envoy's files, which have no field for them.
type Options struct {
	MergeDomains bool
	OnDegraded   ringfence.Policy
}

// A Config never changes once it is loaded.
type Config struct {
	// Rules has one without limits for each Envoy domain, after the others.
	Rules    []ringfence.Rule
	Routes   []rules.Route
	Envoy    *envoy.Config
	Warnings []string

	definedIn map[string]string
}

// Files replaces each folder by its YAML files. Hidden ones are an editor's, or
// the kubelet's second copies.
func Files(paths []string) (files []string) {
	for _, path := range paths {
		entries, _ := os.ReadDir(path)
		before := len(files)
		for _, e := range entries {
			if ext := strings.ToLower(filepath.Ext(e.Name())); (ext == ".yaml" || ext == ".yml") && !strings.HasPrefix(e.Name(), ".") {
				files = append(files, filepath.Join(path, e.Name()))
			}
		}
		if len(files) == before {
			files = append(files, path)
		}
	}
	return files
}

// Load fails as a whole if any file is wrong.
func Load(paths []string, options Options) (*Config, error) {
	c := &Config{Envoy: &envoy.Config{MergeDomains: options.MergeDomains}, definedIn: map[string]string{}}
	for _, file := range Files(paths) {
		if info, err := os.Stat(file); err == nil && info.IsDir() {
			return nil, fmt.Errorf("%s: the folder has no .yaml or .yml file", file)
		}
		data, err := yamlfile.ReadFile(file)
		if err != nil {
			return nil, err
		}
		if err := c.add(file, data); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
	}
	for _, domain := range c.Envoy.Domains() {
		if file, taken := c.definedIn[envoy.RuleName(domain)]; taken {
			return nil, fmt.Errorf("%s: the name %q belongs to an Envoy domain", file, envoy.RuleName(domain))
		}
		c.Rules = append(c.Rules, ringfence.Rule{Name: envoy.RuleName(domain), OnDegraded: options.OnDegraded})
	}
	return c, nil
}

func (c *Config) add(file string, data []byte) error {
	docs, err := yamlfile.Documents(data)
	if err != nil {
		return err
	}
	if len(docs) == 0 || !envoy.IsConfig(docs[0]) {
		return c.addOurs(file, data)
	}
	for _, doc := range docs {
		warnings, err := c.Envoy.Add(doc)
		if err != nil {
			return err
		}
		for _, w := range warnings {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%s: %v", file, w))
		}
	}
	return nil
}

// isNoClientKey reports an address or a range that is not spelled as a client's key is.
func isNoClientKey(o ringfence.Override) bool {
	address, _, _ := strings.Cut(o.Key, "/")
	key := clientaddr.Proxies(nil).Key(address, nil)
	return key != "" && key != o.Key
}

func (c *Config) addOurs(file string, data []byte) error {
	parsed, routes, err := rules.ParseWithRoutes(data)
	for _, r := range parsed {
		if other, taken := c.definedIn[r.Name]; taken {
			return fmt.Errorf("rule %q is already defined in %s", r.Name, other)
		}
		c.definedIn[r.Name] = file
		if slices.ContainsFunc(r.Overrides, isNoClientKey) && slices.ContainsFunc(routes, func(route rules.Route) bool {
			return route.Rule == r.Name && route.Header == "" && !route.Shared
		}) {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%s: rule %q has an override that no client at a gateway can match; "+
				"write an IPv6 client as its /64, like 2001:db8::/64, and an IPv4 range as a prefix, like 10.*", file, r.Name))
		}
	}
	c.Rules, c.Routes = append(c.Rules, parsed...), append(c.Routes, routes...)
	return err
}
