"Every public feature, through every way in, on every kind of input, ranked by distance from its peer and from a copy"
import re
import sys

import pandas as pd

from . import features, stores, ways
from .inputs import variants
from .timing import ratios

NAMES, RATIOS = ['Feature', 'Way in', 'Peer', 'Input'], dict(peer='Ratio', hand='Hand ratio', copy='Of a copy')


def measured(text):
    for variant in variants(text):
        for group in ways, features, stores:
            for case in group.cases(variant):
                if not re.search(text.only, name := f'{case.feature} / {case.way} / {variant.name}'): continue
                found = ratios(case.contenders())
                print(name, *(f'{k}={v:.3g}' for k, v in found.items()), file=sys.stderr, flush=True)
                yield found | {'task': group is ways, 'Feature': case.feature, 'Way in': case.way, 'Peer': case.peer,
                               'Input': variant.name}


def table(title, frame):
    def cell(o): return o if isinstance(o, str) else '' if pd.isna(o) else f'{o:,.0f}' if o >= 100 else f'{o:.3g}'
    rows = [frame.columns, ['--:' if o.kind == 'f' else '---' for o in frame.dtypes], *frame.values]
    print(f'\n### {title}\n\n' + '\n'.join(f"| {' | '.join(map(cell, row))} |" for row in rows))


def sweep(text):
    found = pd.DataFrame(measured(text)).reindex(columns=[*NAMES, 'task', 'ours', *RATIOS]).rename(columns=RATIOS)
    found['Our µs'], tasks = 1e6 * found.ours, found[found.task]

    def ranked(rows, by, n=None):
        worst = rows.dropna(subset=by).sort_values(by).drop_duplicates(NAMES[:2])[:n]
        return worst[[o for o in NAMES if o != 'Peer' or by == 'Ratio'] + ['Our µs', by]]

    cells = tasks.pivot_table('Ratio', 'Feature', 'Way in', lambda o: f'{o.median():.2f} ({o.min():.2f})', sort=False)
    table('Tasks: the median ratio over the inputs, and the lowest', cells.reset_index())
    table('Other features, on their worst input', ranked(found[~found.task], 'Ratio'))
    table('Furthest behind code by hand', ranked(found[found['Hand ratio'] < 1], 'Hand ratio', 8))
    table('Furthest from a bare copy', ranked(found, 'Of a copy', 8))
    print(f'\nfastdata is ahead of its peer in {(found.Ratio > 1).sum():,} of {len(found):,} cases, '
          f'and the lowest ratio is {found.Ratio.min():.2f}.')
