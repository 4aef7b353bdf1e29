// Package config loads what limiterd's --rules names: files in our format or
// Envoy's, and folders of them.
package config

import (
	"fmt"
	"strings"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/envoy"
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

// Load fails as a whole if any file is wrong.
func Load(paths []string, options Options) (*Config, error) {
	c := &Config{Envoy: &envoy.Config{MergeDomains: options.MergeDomains}, definedIn: map[string]string{}}
	found, err := list(paths)
	if err != nil {
		return nil, err
	}
	loaded := 0
	for _, f := range found.files {
		data, err := yamlfile.ReadFile(f.path)
		if err != nil {
			return nil, err
		}
		if f.byContent && !looksLikeRules(yamlfile.AsUTF8(data)) {
			found.leaveOut(f.path, "it does not start with domain: or rules:")
			continue
		}
		if err := c.add(f.path, data); err != nil {
			return nil, fmt.Errorf("%s: %w", f.path, err)
		}
		loaded++
	}
	if loaded == 0 && len(paths) > 0 {
		return nil, fmt.Errorf("there is no rules file: %s", strings.Join(found.leftOut, "; "))
	}
	c.Warnings = append(c.Warnings, found.leftOut...)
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

func (c *Config) addOurs(file string, data []byte) error {
	parsed, routes, err := rules.ParseWithRoutes(data)
	c.Rules, c.Routes = append(c.Rules, parsed...), append(c.Routes, routes...)
	for _, r := range parsed {
		if other, taken := c.definedIn[r.Name]; taken {
			return fmt.Errorf("rule %q is already defined in %s", r.Name, other)
		}
		c.definedIn[r.Name] = file
		if len(routes) > 0 && routes[0].Rule == r.Name { // they come in the order of their rules
			for _, doubt := range doubts(r, routes[0]) {
				c.Warnings = append(c.Warnings, fmt.Sprintf("%s: rule %q %s", file, r.Name, doubt))
			}
			routes = routes[1:]
		}
	}
	return err
}
