// Early Node 20 lacks Symbol.dispose. This is the symbol that later releases of it use.

(Symbol as { dispose: symbol }).dispose ??= Symbol.for('nodejs.dispose');
