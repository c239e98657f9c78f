"""YAML and TOML files."""

from decimal import Decimal

from retinue import ToolError, tool
from retinue.tools.formats.data import load_data, queried
from retinue.tools.formats.numbers import exact_json, with_digits
from retinue.tools.support.limited import limited
from retinue.tools.support.toolkit import check_suffix
from retinue.tools.support.workspace import InFolder


class Config(InFolder):
    """Queries YAML and TOML files, and converts between them and JSON."""

    requires = ("formats", "jmespath", "tomli_w")

    @tool(effect="read", untrusted=True)
    @limited(3, "jmespath", "yaml")
    def config_query(self, path: str, query: str = "@") -> str:
        """Parse a YAML or TOML file, and select from it. A mistake in it is reported by line.

        Args:
            query: JMESPath, such as `project.dependencies`. `@` is the whole file.
        """
        return queried(load_data(self.workspace, path), query)

    @tool
    @limited(3, "tomli_w", "yaml")
    def config_convert(self, path: str, to: str) -> str:
        """Save a JSON, YAML or TOML file as a new file in another of those, without comments."""
        import tomli_w

        from retinue.tools.formats.yaml import yaml_text

        suffix = check_suffix(to, ".json", ".yaml", ".yml", ".toml")
        data = load_data(self.workspace, path)
        if suffix == ".json":
            text = exact_json(data, indent=2, allow_nan=False) + "\n"
        elif suffix != ".toml":
            text = yaml_text(data)
        elif isinstance(data, dict):
            text = tomli_w.dumps(with_digits(data, Decimal))
        else:
            raise ToolError("A TOML file must be a table at the top.")
        return self.workspace.save(to, text.encode())
