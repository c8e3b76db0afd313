from configparser import ConfigParser

from setuptools import setup

config = ConfigParser(default_section='none')
config.read('settings.ini', encoding='utf-8')
core = config['DEFAULT']
setup(
    python_requires=f">={core['min_python']}",
    install_requires=core['requirements'].split(),
    extras_require={name: packages.split() for name, packages in config['extras'].items()},
    entry_points={'console_scripts': core['console_scripts'].split()},
)
