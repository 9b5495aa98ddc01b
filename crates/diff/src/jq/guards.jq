# Stand-ins for the native filters that are withheld or renamed. jaq's library is defined on top.
def env: {};
def debug_empty: empty;
def stderr_empty: empty;
def contains($x): _search($x) | _contains($x);
def indices($x): _search($x) | _indices($x);
def matches($re; $flags): _search($re) | _matches($re; $flags);
def split_matches($re; $flags): _search($re) | _split_matches($re; $flags);
def split_($re; $flags): _search($re) | _split($re; $flags);
def ltrimstr($x): if . >= "" and . < [] then _ltrimstr($x) end;
def rtrimstr($x): if . >= "" and . < [] then _rtrimstr($x) end;
def IN(candidates): . as $x | any(candidates; . == $x);
def IN(values; candidates): any(values; IN(candidates));
def INDEX(rows; key): reduce rows as $row ({}; . + {($row | key | tostring): $row});
def INDEX(key): INDEX(.[]; key);
