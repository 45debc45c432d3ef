"""What every layer needs: errors, argument checks, threads, the memory guard and the compiler."""
