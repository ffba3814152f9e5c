from twinzoo.cli import main

main()
